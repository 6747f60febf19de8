//! Downloads with a pinned checksum.

use std::{
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, Result, ensure};

use crate::{Home, sha256, sha256_of_file, within, write_atomically};

/// A host that is out of reach must not hold up the fallback for longer than this.
const FIRST_ANSWER: Duration = Duration::from_secs(8);

/// The file with this checksum: from the cache, or else from `url` through the usual proxy variables.
pub async fn pinned(home: &Home, url: &str, checksum: &str) -> Result<PathBuf> {
    let path = home.cache("downloads")?.join(checksum);
    if !has_checksum(&path, checksum) {
        let bytes = get(url).await.with_context(|| format!("downloading {url}"))?;
        let found = sha256(&bytes);
        ensure!(found == checksum, "{url} has the SHA-256 {found}, not the pinned {checksum}");
        write_atomically(&path, &bytes, 0o755)?;
    }
    Ok(path)
}

pub fn has_checksum(path: &Path, checksum: &str) -> bool {
    sha256_of_file(path).is_ok_and(|found| found == checksum)
}

async fn get(url: &str) -> Result<Vec<u8>> {
    crate::init_tls();
    let client = reqwest::Client::builder().read_timeout(Duration::from_secs(30)).timeout(Duration::from_secs(600));
    let request = client.build()?.get(url).send();
    // reqwest wraps the reason in layers that each say only "it failed".
    let innermost = |error| anyhow::anyhow!("{}", anyhow::Error::new(error).root_cause());
    let response = within(FIRST_ANSWER, "waiting for an answer", async { request.await.map_err(innermost) }).await?;
    ensure!(response.status().is_success(), "the server answered {}", response.status());
    Ok(response.bytes().await.map_err(innermost)?.into())
}

#[cfg(test)]
mod tests {
    use std::io::{Read, Write};

    use super::*;

    /// Answers one request with `body`.
    fn serve_once(body: &'static str) -> String {
        serve_part(body, body.len())
    }

    /// Promises `length` bytes, whatever it sends.
    fn serve_part(body: &'static str, length: usize) -> String {
        let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("http://{}/file", listener.local_addr().unwrap());
        std::thread::spawn(move || {
            let (mut stream, _) = listener.accept().unwrap();
            assert_ne!(stream.read(&mut [0; 4096]).unwrap(), 0);
            write!(stream, "HTTP/1.1 200 OK\r\nContent-Length: {length}\r\n\r\n{body}").unwrap();
        });
        url
    }

    #[tokio::test]
    async fn a_download_that_is_cut_halfway_leaves_nothing_and_is_made_again() {
        let root = tempfile::tempdir().unwrap();
        let (home, checksum) = (Home::at(root.path()), sha256("right"));
        let error = pinned(&home, &serve_part("ri", 5), &checksum).await.unwrap_err();
        assert!(error.to_string().starts_with("downloading http://"), "{error:#}");
        assert_eq!(std::fs::read_dir(home.cache("downloads").unwrap()).unwrap().count(), 0);
        assert!(has_checksum(&pinned(&home, &serve_once("right"), &checksum).await.unwrap(), &checksum));
    }

    #[tokio::test]
    async fn only_the_pinned_content_is_kept_and_a_damaged_copy_is_replaced() {
        let root = tempfile::tempdir().unwrap();
        let (home, checksum) = (Home::at(root.path()), sha256("right"));
        let error = pinned(&home, &serve_once("wrong"), &checksum).await.unwrap_err();
        assert!(error.to_string().contains("not the pinned"), "{error:#}");

        let url = serve_once("right");
        let path = pinned(&home, &url, &checksum).await.unwrap();
        assert_eq!(pinned(&home, &url, &checksum).await.unwrap(), path, "the server is gone, so this is the cache");

        std::fs::write(&path, "damaged").unwrap();
        pinned(&home, &serve_once("right"), &checksum).await.unwrap();
        assert_eq!(std::fs::read_to_string(path).unwrap(), "right");
    }
}
