//! What a cluster is made of: kind, node images and a pod network, each with its fallback.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
};

use anyhow::{Context as _, Result, ensure};
use futures::future::try_join_all;
use nodeproof_host::{archive, blocking};
use nodeproof_model::{Cni, CniChoice, Image, ImageChoice, Part, Plan, Version};
use nodeproof_offline::node_image;
use nodeproof_provision::{Engine, calico::Manifest, images, kind::Kind};

use crate::{Context, Error, recorder::Recorder};

/// The files that the user named, read and found sound.
pub(crate) struct Supplied {
    manifest: Option<Manifest>,
    archives: Vec<PathBuf>,
    images: Vec<archive::Listed>,
}

impl Supplied {
    pub async fn read(manifest: Option<&Path>, archives: &[PathBuf]) -> Result<Supplied, Error> {
        let refuse =
            |flag, path: &Path, error: anyhow::Error| Error::Usage(format!("{flag} {}: {error:#}", path.display()));
        let manifest =
            manifest.map(|path| Manifest::read(path).map_err(|error| refuse("--calico-manifest", path, error)));
        let mut supplied =
            Supplied { manifest: manifest.transpose()?, archives: archives.to_vec(), images: Vec::new() };
        for path in archives {
            let file = path.clone();
            let listed = blocking(move || archive::list(&file)).await;
            supplied.images.extend(listed.map_err(|error| refuse("--image-archive", path, error))?);
        }
        Ok(supplied)
    }
}

pub(crate) struct Materials {
    pub kind: Kind,
    /// By the version in the plan, which may lack a patch.
    pub node_images: BTreeMap<Version, String>,
    /// `None` for the routed network.
    pub calico: Option<Manifest>,
    /// To be loaded into every node.
    pub archives: Vec<PathBuf>,
}

pub(crate) struct Quartermaster<'a> {
    pub context: &'a Context,
    pub recorder: &'a Recorder,
    pub engine: &'a Engine,
    pub plan: &'a Plan,
    /// Where files go that are needed only as long as the cluster is.
    pub directory: &'a Path,
}

impl Quartermaster<'_> {
    pub async fn gather(&self, supplied: Supplied) -> Result<Materials> {
        let recorder = self.recorder;
        let kind = async {
            let kind = Kind::locate(&self.context.home).await?;
            recorder.learn(|environment| environment.kind = Some(kind.describe()));
            Ok(kind)
        };
        let (kind, node_images, (calico, archives)) = tokio::try_join!(
            recorder.step("get kind", None, kind),
            recorder.step("get node images", None, self.node_images()),
            recorder.step("get the pod network", None, self.pod_network(supplied)),
        )?;
        Ok(Materials { kind, node_images, calico, archives })
    }

    async fn node_images(&self) -> Result<BTreeMap<Version, String>> {
        let mut references = BTreeMap::new();
        for version in self.plan.workers.iter().map(|worker| worker.kubernetes).chain([self.plan.kubernetes]) {
            if let std::collections::btree_map::Entry::Vacant(slot) = references.entry(version) {
                let image = self.node_image(version).await?;
                slot.insert(image.reference.clone());
                self.recorder.learn(|environment| environment.images.push(image));
            }
        }
        Ok(references)
    }

    async fn node_image(&self, version: Version) -> Result<Image> {
        let stock = async { images::obtain(self.engine, &images::stock(version)?).await };
        let offline = async {
            let built = node_image::obtain(&self.context.home, self.engine, version).await;
            built.with_context(|| format!("building a node image of Kubernetes {version} from packages"))
        };
        match &self.plan.node_image {
            ImageChoice::Stock => stock.await,
            ImageChoice::Offline => offline.await,
            ImageChoice::Auto => match stock.await {
                Ok(image) => Ok(image),
                Err(error) => {
                    let summary =
                        "Using a node image built from packages. The stock kindest/node image was not tested.";
                    self.recorder.fall_back(Part::NodeImage, summary, format!("{error:#}"));
                    offline.await
                }
            },
            ImageChoice::Reference(reference) => {
                let image = images::obtain(self.engine, reference).await?;
                let held = images::kubernetes_version(self.engine, reference).await?;
                ensure!(
                    version.admits(held),
                    "{reference} holds Kubernetes {held}, and the plan is for {version}; add --kubernetes {held}"
                );
                Ok(image)
            }
        }
    }

    async fn pod_network(&self, supplied: Supplied) -> Result<(Option<Manifest>, Vec<PathBuf>)> {
        let calico = match self.plan.cni {
            CniChoice::Routed => None,
            CniChoice::Calico => Some(self.calico(&supplied).await.context("Calico cannot be had")?),
            CniChoice::Auto => {
                let summary = "Using the routed network. Calico and NetworkPolicy were not tested.";
                let calico = self.calico(&supplied).await;
                calico.map_err(|error| self.recorder.fall_back(Part::Cni, summary, format!("{error:#}"))).ok()
            }
        };
        let (manifest, saved) = calico.unzip();
        self.recorder.learn(|environment| {
            environment.cni = Some(if manifest.is_some() { Cni::Calico } else { Cni::Routed });
            environment.cni_version = manifest.as_ref().and_then(Manifest::version);
            environment.cni_manifest_sha256 = manifest.as_ref().map(|manifest| manifest.sha256.clone());
            let image = |listed: archive::Listed| Image {
                reference: listed.reference,
                id: listed.id,
                source: "archive".to_owned(),
            };
            environment.images.extend(supplied.images.into_iter().map(image));
        });
        Ok((manifest, supplied.archives.into_iter().chain(saved.flatten()).collect()))
    }

    /// The manifest, and an archive of those of its images that the user's archives lack.
    async fn calico(&self, supplied: &Supplied) -> Result<(Manifest, Option<PathBuf>)> {
        let manifest = match &supplied.manifest {
            Some(manifest) => manifest.clone(),
            None => Manifest::published(&self.context.home).await.context("no --calico-manifest was given")?,
        };
        let mut lacking = manifest.images();
        lacking.retain(|wanted| supplied.images.iter().all(|listed| listed.reference != *wanted));
        if lacking.is_empty() {
            return Ok((manifest, None));
        }
        let obtained = try_join_all(lacking.iter().map(|reference| images::obtain(self.engine, reference))).await;
        let obtained = obtained.context("no --image-archive has all of Calico's images")?;
        let path = self.directory.join("calico.tar");
        images::save(self.engine, &lacking.iter().map(String::as_str).collect::<Vec<_>>(), &path).await?;
        self.recorder.learn(|environment| environment.images.extend(obtained));
        Ok((manifest, Some(path)))
    }
}
