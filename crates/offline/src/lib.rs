//! An engine and a node image made from distribution packages, for machines with no registry.
//!
//! Debian supplies Docker, systemd, containerd and etcd; conda-forge supplies Kubernetes and
//! CoreDNS. No other crate knows how either is put together.

mod builder;
mod components;
mod debian;
mod engine;
pub mod node_image;

pub use builder::clear_cut_builds;
pub use debian::Recipe;
pub use engine::PrivateEngine;

/// conda-forge has these packages for one platform only.
fn check_platform() -> anyhow::Result<()> {
    anyhow::ensure!(cfg!(all(target_os = "linux", target_arch = "x86_64")), "it can be built only on x86-64 Linux");
    Ok(())
}
