//! A real nginx on loopback, with the very `location` that the manual gives.

use std::{fs, net::TcpListener, time::Duration};

use anyhow::{Context, Result};
use nodeproof_host::{process, retry};
use tokio::process::{Child, Command};

const MANUAL: &str = include_str!("../../docs/team-server.md");

pub struct Nginx {
    /// Where it shows the server.
    pub url: String,
    _process: (Child, process::Group, tempfile::TempDir),
}

impl Nginx {
    pub fn free_port() -> Result<u16> {
        Ok(TcpListener::bind("127.0.0.1:0")?.local_addr()?.port())
    }

    pub async fn start(port: u16, upstream: &str) -> Result<Nginx> {
        let location = MANUAL
            .split("```")
            .find_map(|block| block.strip_prefix("nginx"))
            .context("the manual has no nginx block")?;
        let (location, root) = (location.replace("http://127.0.0.1:7878", upstream), tempfile::tempdir()?);
        let paths = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"]
            .map(|kind| format!("{kind}_temp_path {kind};"))
            .concat();
        let config = format!(
            "user root root; daemon off; master_process off; pid pid; events {{}}
             http {{ access_log off; {paths} server {{ listen 127.0.0.1:{port}; {location} }} }}"
        );
        let file = root.path().join("nginx.conf");
        fs::write(&file, config)?;
        let (child, group) =
            process::spawn(Command::new("nginx").args(["-e", "stderr", "-p"]).arg(root.path()).arg("-c").arg(file))?;
        let connect = || async { Ok(tokio::net::TcpStream::connect(("127.0.0.1", port)).await?) };
        retry(Duration::from_secs(30), "waiting for nginx", connect).await?;
        Ok(Nginx { url: format!("http://127.0.0.1:{port}/nodeproof"), _process: (child, group, root) })
    }
}
