//! Files on volumes.

use std::{
    fs::{self, File},
    io::{self, Write},
    time::Duration,
};

use nodeproof_agent::{
    TaskResult,
    measure::{Tried, converge},
};
use nodeproof_names::{ErrorKind, ProbeError};

fn disk(error: io::Error) -> ProbeError {
    ErrorKind::Io.error(error)
}

/// Whoever reads the content under this name knows that it was synced.
pub fn write(path: &str, content: &str) -> Tried {
    let draft = format!("{path}.new");
    let mut file = File::create(&draft).map_err(disk)?;
    file.write_all(content.as_bytes()).and_then(|()| file.sync_all()).map_err(disk)?;
    fs::rename(draft, path).map_err(disk)?;
    Ok(format!("wrote and synced {} bytes", content.len()).into())
}

pub fn read(path: &str, content: &str) -> Tried {
    match fs::read(path).map_err(disk)? {
        found if found == content.as_bytes() => Ok(format!("read the same {} bytes", found.len()).into()),
        found => Err(ErrorKind::WrongAnswer.error(format!("read {} bytes that were not written", found.len()))),
    }
}

pub async fn renewed(deadline: Duration, path: &str) -> TaskResult {
    let first = fs::read(path).map_err(disk);
    let attempt = || async {
        match first.as_ref().map_err(Clone::clone)? == &fs::read(path).map_err(disk)? {
            true => Err(ErrorKind::Stale.error("the file has not changed")),
            false => Ok("the file has been renewed".to_owned().into()),
        }
    };
    converge(deadline, false, attempt).await
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_read_compares_the_content() {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("proof").display().to_string();
        assert_eq!(read(&path, "a").unwrap_err().kind, ErrorKind::Io);
        write(&path, "a").unwrap();
        assert!(read(&path, "a").is_ok());
        assert_eq!(read(&path, "b").unwrap_err().kind, ErrorKind::WrongAnswer);

        let limit = Duration::from_secs(5);
        assert_eq!(renewed(limit, &path).await.end.unwrap_err().kind, ErrorKind::Stale);
        assert!(tokio::join!(biased; renewed(limit, &path), async { write(&path, "b") }).0.end.is_ok());
    }
}
