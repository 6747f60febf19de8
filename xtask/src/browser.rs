//! Chromium and its driver, for the browser tests.

use anyhow::{Result, ensure};
use xshell::{Shell, cmd};

use crate::on_path;

/// Installs them where that is ours to do, and otherwise says what is missing.
pub fn ensure(shell: &Shell) -> Result<()> {
    if !on_path("chromedriver") && on_path("apt-get") && cmd!(shell, "id -u").quiet().read()? == "0" {
        // One source that is out of reach must not hide the others.
        cmd!(shell, "apt-get -qq update").ignore_status().run()?;
        let install = cmd!(shell, "apt-get -qq install --yes --no-install-recommends chromium chromium-driver");
        install.env("DEBIAN_FRONTEND", "noninteractive").ignore_stdout().run()?;
    }
    ensure!(
        on_path("chromedriver"),
        "the browser tests need Chromium or Chrome, and chromedriver on PATH; on Debian, install chromium-driver"
    );
    Ok(())
}
