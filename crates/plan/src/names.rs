//! The rules for the names of scenarios, clusters, pools, configs, images and nodes.

use nodeproof_model::Plan;

use crate::Invalid;

/// Leaves room for `-control-plane` in a 63-byte host name.
const MAX_NAME: usize = 49;

/// Checks a cluster's name, which also names containers, hosts and a directory.
pub fn cluster_name(name: &str) -> Result<String, Invalid> {
    label("cluster", name)
}

pub(crate) fn label(what: &str, name: &str) -> Result<String, Invalid> {
    let allowed = name.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-'));
    if allowed && (1..=MAX_NAME).contains(&name.len()) && !name.starts_with('-') && !name.ends_with('-') {
        return Ok(name.to_owned());
    }
    Err(Invalid(format!(
        "{name:?} cannot name a {what}: use up to {MAX_NAME} lower-case letters, digits and inner hyphens"
    )))
}

pub(crate) fn scenario(name: &str) -> Result<(), Invalid> {
    if name.is_empty() || name.chars().count() > 100 || name.chars().any(char::is_control) {
        return Err(Invalid("a scenario's name is one line of 1 to 100 characters".into()));
    }
    Ok(())
}

pub(crate) fn config(name: &str) -> Result<&str, Invalid> {
    if (1..=63).contains(&name.len()) && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte))
    {
        return Ok(name);
    }
    Err(Invalid(format!("{name:?} cannot name a config: use up to 63 letters, digits, hyphens and underscores")))
}

/// Checks an image's reference, so that no command takes it for a flag.
pub fn image(reference: &str) -> Result<(), Invalid> {
    let allowed = |c: char| c.is_ascii_alphanumeric() || "._-/:@".contains(c);
    if reference.starts_with(|c: char| c.is_ascii_alphanumeric()) && reference.chars().all(allowed) {
        return Ok(());
    }
    Err(Invalid(format!("{reference:?} is not an image reference")))
}

/// The full name of a node that was given in full or as, say, `worker2`.
pub fn node_name(plan: &Plan, given: &str) -> Result<String, Invalid> {
    let nodes = plan.node_names();
    let prefixed = format!("{}-{given}", plan.cluster);
    nodes.iter().find(|node| **node == given || **node == prefixed).cloned().ok_or_else(|| {
        Invalid(format!("cluster {} has no node {given:?}; its nodes are {}", plan.cluster, nodes.join(", ")))
    })
}

/// Like [`node_name`], but refuses the control plane.
pub fn worker_name(plan: &Plan, given: &str) -> Result<String, Invalid> {
    let node = node_name(plan, given)?;
    if node == plan.control_plane() {
        return Err(Invalid(format!("{node} is not a worker; the workers are {}", plan.worker_names().join(", "))));
    }
    Ok(node)
}
