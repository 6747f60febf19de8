//! The image archives that every node of a cluster gets, kept so that later workers get them too.

use std::{
    fs,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use nodeproof_host::{archive, blocking, sha256};
use tempfile::{NamedTempFile, TempPath};

use crate::{Engine, docker::images};

/// Archives appear in it whole, so it needs no lock.
#[derive(Clone, Debug)]
pub struct ImageArchives(PathBuf);

impl ImageArchives {
    /// `directory` is the cluster's own.
    pub fn within(directory: &Path) -> ImageArchives {
        ImageArchives(directory.join("images"))
    }

    /// Oldest first, so that the newest image of a name is loaded last.
    pub fn files(&self) -> Vec<PathBuf> {
        let entries = fs::read_dir(&self.0).into_iter().flatten().flatten().map(|entry| entry.path());
        let mut archives: Vec<PathBuf> =
            entries.filter(|path| path.extension().is_some_and(|it| it == "tar")).collect();
        archives
            .sort_by_cached_key(|path| (path.symlink_metadata().and_then(|file| file.modified()).ok(), path.clone()));
        archives
    }

    /// Takes a copy, since the user's file may be gone by the time a worker joins.
    pub async fn copy(&self, source: &Path) -> Result<PathBuf> {
        let file = self.scratch()?;
        tokio::fs::copy(source, &file).await.with_context(|| format!("copying {}", source.display()))?;
        self.put(file).await
    }

    /// Takes no copy until [`ImageArchives::keep`].
    pub fn link(&self, source: &Path) -> Result<()> {
        fs::create_dir_all(&self.0)?;
        let place = self.0.join(format!("given-{:03}.tar", self.files().len()));
        Ok(std::os::unix::fs::symlink(std::path::absolute(source)?, place)?)
    }

    /// Puts copies in place of the links, for a cluster that outlives its run.
    pub async fn keep(&self) -> Result<()> {
        for link in self.files() {
            if let Ok(source) = fs::read_link(&link) {
                let copied = self.copy(&source).await;
                fs::remove_file(link)?;
                copied?;
            }
        }
        Ok(())
    }

    pub async fn save(&self, engine: &Engine, references: &[&str]) -> Result<PathBuf> {
        let file = self.scratch()?;
        images::save(engine, references, &file).await?;
        self.put(file).await
    }

    fn scratch(&self) -> Result<TempPath> {
        fs::create_dir_all(&self.0)?;
        Ok(NamedTempFile::new_in(&self.0)?.into_temp_path())
    }

    /// An archive replaces the one that holds the same names.
    async fn put(&self, file: TempPath) -> Result<PathBuf> {
        let directory = self.0.clone();
        blocking(move || {
            let mut names: Vec<String> = archive::list(&file)?.into_iter().map(|image| image.reference).collect();
            names.sort();
            let path = directory.join(format!("{}.tar", &sha256(names.join(" "))[..16]));
            fs::File::open(&file)?.set_modified(std::time::SystemTime::now())?;
            file.persist(&path)?;
            Ok(path)
        })
        .await
    }
}

#[cfg(test)]
mod tests {
    use nodeproof_host::archive::{Layer, Writer};

    use super::*;

    #[tokio::test]
    async fn a_kept_cluster_s_archives_outlive_the_user_s_files() {
        let root = tempfile::tempdir().unwrap();
        let (archives, names) = (ImageArchives::within(root.path()), ["localhost/b:1", "localhost/a:1"]);
        let files = ["b.tar", "a.tar"].map(|file| root.path().join(file));
        for (name, file) in names.iter().zip(&files) {
            let mut writer = Writer::new(fs::File::create(file).unwrap(), "amd64");
            writer.image(name, serde_json::json!({}), Layer::new(root.path()).unwrap()).unwrap();
            writer.finish().unwrap();
            archives.link(file).unwrap();
        }
        archives.keep().await.unwrap();
        files.iter().for_each(|file| fs::remove_file(file).unwrap());
        archives.keep().await.unwrap();
        let held = archives.files().into_iter().flat_map(|file| archive::list(&file).unwrap());
        assert_eq!(Vec::from_iter(held.map(|image| image.reference)), names);
    }
}
