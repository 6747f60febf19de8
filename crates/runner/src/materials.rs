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
use nodeproof_plan::preflight::Programs;
use nodeproof_provision::{Engine, Manifest, Shelf, calico, images, kind::Kind};

use crate::{Context, E2e, Error, Keep, recorder::Recorder, session::Session};

/// The files that the user named, read and found sound.
pub(crate) struct Supplied {
    manifest: Option<Manifest>,
    archives: Vec<PathBuf>,
    images: Vec<archive::Listed>,
    /// Whether the cluster may outlive the files.
    may_be_kept: bool,
}

impl Supplied {
    pub async fn read(request: &E2e) -> Result<Supplied, Error> {
        let refuse =
            |flag, path: &Path, error: anyhow::Error| Error::Usage(format!("{flag} {}: {error:#}", path.display()));
        let manifest = match (&request.cni_manifest, &request.calico_manifest) {
            (Some(path), _) => Some(Manifest::read(path).map_err(|error| refuse("--cni-manifest", path, error))?),
            (_, Some(path)) => Some(calico::read(path).map_err(|error| refuse("--calico-manifest", path, error))?),
            _ => None,
        };
        let mut images = Vec::new();
        for path in &request.image_archives {
            let file = path.clone();
            let listed = blocking(move || archive::list(&file)).await;
            images.extend(listed.map_err(|error| refuse("--image-archive", path, error))?);
        }
        Ok(Supplied {
            manifest,
            archives: request.image_archives.clone(),
            images,
            may_be_kept: request.keep != Keep::Never,
        })
    }
}

pub(crate) struct Materials {
    pub kind: Kind,
    pub node_images: NodeImages,
    /// `None` for the routed network.
    pub network: Option<Manifest>,
}

/// By the version in the plan, which may lack a patch.
pub(crate) struct NodeImages(BTreeMap<Version, NodeImage>);

pub(crate) struct NodeImage {
    /// What nodes are made of: the one that was found, or one that is built on it.
    pub reference: String,
    found: Image,
    pub programs: Programs,
}

impl NodeImages {
    pub fn of(&self, version: Version) -> Result<&NodeImage> {
        self.0.get(&version).with_context(|| format!("there is no image of Kubernetes {version}"))
    }
}

pub(crate) struct Quartermaster<'a> {
    pub context: &'a Context,
    pub recorder: &'a Recorder,
    pub engine: &'a Engine,
}

impl Session<'_> {
    pub fn quartermaster(&self) -> Quartermaster<'_> {
        Quartermaster { context: self.context, recorder: self.recorder, engine: &self.cluster.engine }
    }
}

impl Quartermaster<'_> {
    /// The images for every node go on the shelf.
    pub async fn gather(&self, plan: &Plan, supplied: Supplied, shelf: &Shelf) -> Result<Materials> {
        let recorder = self.recorder;
        let kind = async {
            let kind = Kind::locate(&self.context.home).await?;
            recorder.learn(|environment| environment.kind = Some(kind.describe()));
            Ok(kind)
        };
        let versions = [plan.kubernetes].into_iter().chain(plan.workers.iter().map(|worker| worker.kubernetes));
        let (kind, mut node_images, network) = tokio::try_join!(
            recorder.step("get kind", None, kind),
            recorder.step("get node images", None, self.node_images(&plan.node_image, versions)),
            recorder.step("get the pod network", None, self.pod_network(plan.cni, supplied, shelf)),
        )?;
        let (image, wanted) = (node_images.of(plan.kubernetes)?, plan.kubernetes);
        let (reference, held) = (&image.reference, image.programs.kubeadm);
        ensure!(
            wanted.admits(held),
            "{reference} holds Kubernetes {held}, and the plan is for {wanted}; add --kubernetes {held}"
        );
        if let Some(manifest) = &network {
            self.build_in(manifest, &mut node_images, shelf).await?;
        }
        Ok(Materials { kind, node_images, network })
    }

    /// Has the node images that we build hold the pod network's images too, so that no node spends time on loading them.
    async fn build_in(&self, manifest: &Manifest, node_images: &mut NodeImages, shelf: &Shelf) -> Result<()> {
        let (wanted, mut archives, mut lines) = (manifest.images(), Vec::new(), Vec::new());
        for path in shelf.archives() {
            let file = path.clone();
            let listed = blocking(move || archive::list(&file)).await?;
            // An archive with anything else in it may differ from run to run, and each would cost an image.
            if listed.iter().all(|image| image.id.is_some() && wanted.contains(&image.reference)) {
                lines.extend(listed.iter().map(archive::Listed::line));
                archives.push(path);
            }
        }
        let ours = node_images.0.values_mut().filter(|image| image.found.source == node_image::SOURCE);
        for image in ours.filter(|_| !archives.is_empty()) {
            let (home, lines) = (&self.context.home, lines.join("\n"));
            let extend = node_image::extend(home, self.engine, &image.found, &archives, &lines);
            let extended = self.recorder.step("add the pod network to the node image", None, extend).await?;
            image.reference.clone_from(&extended.reference);
            self.recorder.learn(|environment| environment.images.push(extended));
        }
        Ok(())
    }

    pub async fn node_images(
        &self,
        choice: &ImageChoice,
        versions: impl IntoIterator<Item = Version>,
    ) -> Result<NodeImages> {
        let mut found = BTreeMap::new();
        for version in versions {
            if let std::collections::btree_map::Entry::Vacant(slot) = found.entry(version) {
                let image = self.node_image(choice, version).await?;
                let (kubelet, kubeadm) = images::program_versions(&self.context.home, self.engine, &image).await?;
                let (reference, programs) = (image.reference.clone(), Programs { kubelet, kubeadm });
                slot.insert(NodeImage { reference, found: image.clone(), programs });
                if self.recorder.environment().images.iter().all(|known| known.reference != image.reference) {
                    self.recorder.learn(|environment| environment.images.push(image));
                }
            }
        }
        Ok(NodeImages(found))
    }

    async fn node_image(&self, choice: &ImageChoice, version: Version) -> Result<Image> {
        let stock = async { images::obtain(self.engine, &images::stock(version)?).await };
        let offline = async {
            let built = node_image::obtain(&self.context.home, self.engine, version).await;
            built.with_context(|| format!("building a node image of Kubernetes {version} from packages"))
        };
        // The two kinds of image run different add-ons, so a cluster that has fallen back stays with that.
        let has_fallen_back =
            self.recorder.environment().fallbacks.iter().any(|fallback| fallback.part == Part::NodeImage);
        match choice {
            ImageChoice::Auto if has_fallen_back => offline.await,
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
            ImageChoice::Reference(reference) => images::obtain(self.engine, reference).await,
        }
    }

    async fn pod_network(&self, choice: CniChoice, supplied: Supplied, shelf: &Shelf) -> Result<Option<Manifest>> {
        let manifest = match choice {
            CniChoice::Routed => None,
            CniChoice::Named(name) => anyhow::bail!("this nodeproof does not know the pod network {name}"),
            CniChoice::Manifest => {
                let manifest = supplied.manifest.clone().context("no --cni-manifest was given")?;
                Some(self.with_images(manifest, &supplied, shelf).await?)
            }
            CniChoice::Calico => Some(self.calico(&supplied, shelf).await.context("Calico cannot be had")?),
            CniChoice::Auto => {
                let summary = "Using the routed network. Calico and NetworkPolicy were not tested.";
                let calico = self.calico(&supplied, shelf).await;
                calico.map_err(|error| self.recorder.fall_back(Part::Cni, summary, format!("{error:#}"))).ok()
            }
        };
        for archive in &supplied.archives {
            if supplied.may_be_kept { shelf.copy(archive).await.map(drop)? } else { shelf.link(archive)? }
        }
        self.recorder.learn(|environment| {
            environment.cni_agent =
                manifest.as_ref().and_then(Manifest::agent).filter(|_| choice == CniChoice::Manifest);
            environment.cni = Some(match (&manifest, choice) {
                (None, _) => Cni::Routed,
                (_, CniChoice::Manifest) => Cni::Other,
                _ => Cni::Calico,
            });
            environment.cni_version = manifest.as_ref().and_then(Manifest::version);
            environment.cni_manifest_sha256 = manifest.as_ref().map(|manifest| manifest.sha256.clone());
            let image = |listed: archive::Listed| Image {
                reference: listed.reference,
                id: listed.id,
                source: "archive".to_owned(),
            };
            environment.images.extend(supplied.images.into_iter().map(image));
        });
        Ok(manifest)
    }

    async fn calico(&self, supplied: &Supplied, shelf: &Shelf) -> Result<Manifest> {
        let manifest = match &supplied.manifest {
            Some(manifest) => manifest.clone(),
            None => calico::published(&self.context.home).await.context("no --calico-manifest was given")?,
        };
        self.with_images(manifest, supplied, shelf).await
    }

    /// Shelves those of a manifest's images that the user's archives lack.
    async fn with_images(&self, manifest: Manifest, supplied: &Supplied, shelf: &Shelf) -> Result<Manifest> {
        let mut lacking = manifest.images();
        lacking.retain(|wanted| supplied.images.iter().all(|listed| listed.reference != *wanted));
        if lacking.is_empty() {
            return Ok(manifest);
        }
        let obtained = try_join_all(lacking.iter().map(|reference| images::obtain(self.engine, reference))).await;
        let obtained = obtained.context("no --image-archive has all of the manifest's images")?;
        shelf.save(self.engine, &lacking.iter().map(String::as_str).collect::<Vec<_>>()).await?;
        self.recorder.learn(|environment| environment.images.extend(obtained));
        Ok(manifest)
    }
}
