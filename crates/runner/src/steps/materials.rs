//! What a cluster is made of: kind, node images and a pod network, each with its fallback.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
};

use anyhow::{Context as _, Result, ensure};
use futures::future::try_join_all;
use nodeproof_host::{archive, blocking, download::Failing};
use nodeproof_model::{Cni, CniChoice, Condition, EventKind, Image, ImageChoice, Part, Plan, PlannedWorker, Version};
use nodeproof_offline::node_image;
use nodeproof_plan::preflight::Programs;
use nodeproof_provision::{Manifest, cluster::kind::Kind, docker::images, network::calico};

use crate::{Error, steps::session::Session};

const WITHOUT_CALICO: &str = "Calico cannot be had; try again, or do without it by --cni routed";

/// The files that the user named.
#[derive(Clone)]
pub struct Files {
    pub calico_manifest: Option<PathBuf>,
    pub cni_manifest: Option<PathBuf>,
    pub image_archives: Vec<PathBuf>,
}

/// Those files, read and found sound.
pub(crate) struct Supplied {
    manifest: Option<Manifest>,
    archives: Vec<PathBuf>,
    images: Vec<archive::Listed>,
}

impl Supplied {
    pub async fn read(request: &Files) -> Result<Supplied, Error> {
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
        Ok(Supplied { manifest, archives: request.image_archives.clone(), images })
    }
}

pub(crate) struct Materials {
    pub kind: Kind,
    pub node_images: NodeImages,
    /// `None` for the routed network.
    pub network: Option<Manifest>,
}

/// The version in the plan, which may lack a patch, and a pool's own image.
pub(crate) type Wanted = (Version, Option<String>);

pub(crate) fn wanted_by(plan: &Plan, worker: &PlannedWorker) -> Wanted {
    (worker.kubernetes, plan.pool(&worker.pool).and_then(|pool| pool.machine.image.clone()))
}

pub(crate) struct NodeImages(BTreeMap<Wanted, NodeImage>);

pub(crate) struct NodeImage {
    /// What nodes are made of: the one that was found, or one that is built on it.
    pub reference: String,
    found: Image,
    pub programs: Programs,
}

impl NodeImages {
    pub fn of(&self, version: Version) -> Result<&NodeImage> {
        self.get(&(version, None))
    }

    pub fn of_worker(&self, plan: &Plan, worker: &PlannedWorker) -> Result<&NodeImage> {
        self.get(&wanted_by(plan, worker))
    }

    fn get(&self, wanted: &Wanted) -> Result<&NodeImage> {
        self.0.get(wanted).with_context(|| format!("there is no image of Kubernetes {}", wanted.0))
    }
}

/// The images for every node go into the cluster's archives.
pub(crate) async fn gather(session: &Session<'_>, supplied: Supplied) -> Result<Materials> {
    let (recorder, plan) = (session.recorder, &session.cluster.plan);
    let kind = async {
        let kind = Kind::locate(&session.context.home).await?;
        recorder.learn(|environment| environment.kind = Some(kind.describe()));
        Ok(kind)
    };
    let versions =
        [(plan.kubernetes, None)].into_iter().chain(plan.workers.iter().map(|worker| wanted_by(plan, worker)));
    let (kind, mut made_of, mut network) = tokio::try_join!(
        recorder.step("get kind", None, kind),
        recorder.step("get node images", None, node_images(session, &plan.node_image, versions)),
        recorder.step("get the pod network", None, pod_network(session, plan.cni, supplied)),
    )?;
    // A name that did not resolve is no sign of a machine without a registry, if another has been pulled from.
    let environment = recorder.environment();
    if let Some(fallback) = environment.fallbacks.iter().find(|it| it.part == Part::Cni)
        && environment.images.iter().any(|image| image.source == "registry")
    {
        anyhow::bail!("{WITHOUT_CALICO}: {}", fallback.reason);
    }
    let (image, wanted) = (made_of.of(plan.kubernetes)?, plan.kubernetes);
    let (reference, held) = (&image.reference, image.programs.kubeadm);
    ensure!(
        wanted.admits(held),
        "{reference} holds Kubernetes {held}, and the plan is for {wanted}; add --kubernetes {held}"
    );
    if let Some(manifest) = &mut network {
        session.has_calico().then(|| calico::set_families(manifest, plan)).transpose()?;
        build_in(session, &plan.node_image, &manifest.images(), &mut made_of).await?;
    }
    Ok(Materials { kind, node_images: made_of, network })
}

/// Has the stock node images, and those that we build, hold the pod network's images too, so that no node spends time on loading them.
pub(crate) async fn build_in(
    session: &Session<'_>,
    choice: &ImageChoice,
    wanted: &[String],
    node_images: &mut NodeImages,
) -> Result<()> {
    let (mut archives, mut lines) = (Vec::new(), Vec::new());
    for path in session.archives().files() {
        let file = path.clone();
        let listed = blocking(move || archive::list(&file)).await?;
        // An archive with anything else in it may differ from run to run, and each would cost an image.
        if listed.iter().all(|image| image.id.is_some() && wanted.contains(&image.reference)) {
            lines.extend(listed.iter().map(archive::Listed::line));
            archives.push(path);
        }
    }
    // The same archives give the same image, in whatever order they were kept, unless one replaces another's image.
    lines.sort_by(|one, other| one.split(' ').next().cmp(&other.split(' ').next()));
    let is_stock = matches!(choice, ImageChoice::Auto | ImageChoice::Stock);
    for (_, image) in node_images.0.iter_mut().filter(|((_, own), _)| own.is_none() && !archives.is_empty()) {
        let is_ours = image.found.source == node_image::SOURCE;
        if !(is_ours || is_stock && session.cluster.engine.has_nodes_on_overlayfs()) {
            continue;
        }
        let (home, lines) = (&session.context.home, lines.join("\n"));
        let extend = node_image::extend(home, &session.cluster.engine, &image.found, &archives, &lines);
        let extended = match session.recorder.step("add the pod network to the node image", None, extend).await {
            // Each node loads the archives then.
            Err(_) if !is_ours => continue,
            extended => extended?,
        };
        image.reference.clone_from(&extended.reference);
        note(session, extended);
    }
    Ok(())
}

pub(crate) async fn node_images(
    session: &Session<'_>,
    choice: &ImageChoice,
    versions: impl IntoIterator<Item = Wanted>,
) -> Result<NodeImages> {
    let mut found = BTreeMap::new();
    for (version, own) in versions {
        if let std::collections::btree_map::Entry::Vacant(slot) = found.entry((version, own.clone())) {
            let image =
                node_image(session, &own.map_or_else(|| choice.clone(), ImageChoice::Reference), version).await?;
            let (kubelet, kubeadm) =
                images::program_versions(&session.context.home, &session.cluster.engine, &image).await?;
            let (reference, programs) = (image.reference.clone(), Programs { kubelet, kubeadm });
            slot.insert(NodeImage { reference, found: image.clone(), programs });
            note(session, image);
        }
    }
    Ok(NodeImages(found))
}

fn note(session: &Session<'_>, image: Image) {
    if session.recorder.environment().images.iter().all(|known| known.reference != image.reference) {
        session.recorder.learn(|environment| environment.images.push(image));
    }
}

async fn node_image(session: &Session<'_>, choice: &ImageChoice, version: Version) -> Result<Image> {
    let stock = async { images::obtain(&session.cluster.engine, &images::stock(version)?).await };
    let offline = async {
        let built = node_image::obtain(&session.context.home, &session.cluster.engine, version).await;
        built.with_context(|| format!("building a node image of Kubernetes {version} from packages"))
    };
    // The two kinds of image run different add-ons, so a cluster that has fallen back stays with that.
    let has_fallen_back =
        session.recorder.environment().fallbacks.iter().any(|fallback| fallback.part == Part::NodeImage);
    match choice {
        ImageChoice::Auto if has_fallen_back => offline.await,
        ImageChoice::Stock => stock.await,
        ImageChoice::Offline => offline.await,
        ImageChoice::Auto => match stock.await {
            Ok(image) => Ok(image),
            Err(error) if error.is::<Failing>() => {
                Err(error.context("try again, or do without it by --node-image offline"))
            }
            Err(error) => {
                let summary = "Using a node image built from packages. The stock kindest/node image was not tested.";
                session.recorder.fall_back(Part::NodeImage, summary, format!("{error:#}"));
                offline.await
            }
        },
        ImageChoice::Reference(reference) => images::obtain(&session.cluster.engine, reference).await,
    }
}

async fn pod_network(session: &Session<'_>, choice: CniChoice, supplied: Supplied) -> Result<Option<Manifest>> {
    let manifest = match choice {
        CniChoice::Routed => None,
        CniChoice::Named(name) => anyhow::bail!("this nodeproof does not know the pod network {name}"),
        CniChoice::Manifest => {
            let manifest = supplied.manifest.clone().context("no --cni-manifest was given")?;
            Some(with_images(session, manifest, &supplied).await?)
        }
        CniChoice::Calico => Some(calico(session, &supplied).await.context("Calico cannot be had")?),
        CniChoice::Auto => {
            let summary = "Using the routed network. Calico and NetworkPolicy were not tested.";
            match calico(session, &supplied).await {
                Err(error) if error.is::<Failing>() => return Err(error.context(WITHOUT_CALICO)),
                calico => {
                    calico.map_err(|error| session.recorder.fall_back(Part::Cni, summary, format!("{error:#}"))).ok()
                }
            }
        }
    };
    supplied.archives.iter().try_for_each(|archive| session.archives().link(archive))?;
    session.recorder.learn(|environment| {
        environment.cni_agent = manifest.as_ref().and_then(Manifest::agent).filter(|_| choice == CniChoice::Manifest);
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

async fn calico(session: &Session<'_>, supplied: &Supplied) -> Result<Manifest> {
    let manifest = match &supplied.manifest {
        Some(manifest) => manifest.clone(),
        None if supplied.images.is_empty() && session.cluster.engine.network_namespace().is_some() => {
            anyhow::bail!(
                "no --calico-manifest and no --image-archive was given, and the private engine has no route to any registry"
            )
        }
        None => calico::published(&session.context.home).await.context("no --calico-manifest was given")?,
    };
    with_images(session, manifest, supplied).await
}

/// Saves those of a manifest's images that the user's archives lack.
async fn with_images(session: &Session<'_>, manifest: Manifest, supplied: &Supplied) -> Result<Manifest> {
    let mut lacking = manifest.images();
    lacking.retain(|wanted| supplied.images.iter().all(|listed| listed.reference != *wanted));
    if lacking.is_empty() {
        return Ok(manifest);
    }
    let obtained =
        try_join_all(lacking.iter().map(|reference| images::obtain(&session.cluster.engine, reference))).await;
    let obtained = obtained.context("no --image-archive has all of the manifest's images")?;
    let saved =
        session.archives().save(&session.cluster.engine, &lacking.iter().map(String::as_str).collect::<Vec<_>>()).await;
    match saved {
        // Docker's containerd image store does not keep a layer that it had unpacked for another image.
        Err(error) if session.cluster.engine.has_containerd_store() => {
            let message =
                format!("Each node pulls the pod network's images itself, since Docker cannot save them: {error:#}");
            session
                .recorder
                .emit(EventKind::Condition { condition: Condition::unmet("HostIsFit", "image-store", message) });
        }
        saved => drop(saved?),
    }
    session.recorder.learn(|environment| environment.images.extend(obtained));
    Ok(manifest)
}
