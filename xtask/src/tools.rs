//! The programs that tests need: Chromium and its driver, nginx, actionlint and openssl.

use std::env;

use anyhow::{Context, Result, ensure};
use xshell::{Shell, cmd};

use crate::{conda, programs::on_path};

/// Installs them where that is ours to do, and otherwise says what is missing.
pub fn ensure(shell: &Shell) -> Result<()> {
    let mut path: Vec<_> = env::split_paths(&env::var_os("PATH").unwrap_or_default()).collect();
    // Not Debian's nginx, which would start as a service.
    for (program, version) in [("nginx", "1.31.1"), ("actionlint", "1.7.12")].into_iter().filter(|(it, _)| !on_path(it))
    {
        let prefix = conda::prefix(&format!("{program}-{version}"))?;
        if !conda::is_installed(&prefix) {
            conda::install(shell, &prefix, &[format!("{program}={version}")])
                .with_context(|| format!("the tests need {program} on PATH"))?;
        }
        path.extend(["sbin", "bin"].map(|directory| prefix.join(directory)));
    }
    shell.set_var("PATH", env::join_paths(path)?);
    from_debian(shell, "openssl", &["openssl"])?;
    browser(shell)
}

/// Only as root, and only if the program is missing.
fn from_debian(shell: &Shell, program: &str, packages: &[&str]) -> Result<()> {
    if !on_path(program) && on_path("apt-get") && cmd!(shell, "id -u").quiet().read()? == "0" {
        // One source that is out of reach must not hide the others.
        cmd!(shell, "apt-get -qq update").ignore_status().run()?;
        let install = cmd!(shell, "apt-get -qq install --yes --no-install-recommends {packages...}");
        install.env("DEBIAN_FRONTEND", "noninteractive").ignore_stdout().run()?;
    }
    Ok(())
}

fn browser(shell: &Shell) -> Result<()> {
    from_debian(shell, "chromedriver", &["chromium", "chromium-driver"])?;
    ensure!(
        on_path("chromedriver"),
        "the browser tests need Chromium or Chrome, and chromedriver on PATH; on Debian, install chromium-driver"
    );
    Ok(())
}
