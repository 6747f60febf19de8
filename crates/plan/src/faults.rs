//! Which fault goes on which node.

use nodeproof_model::{CauseCode, Cni, Fault, Plan};

use crate::{Invalid, names, one_of};

/// Reads flags of the form `CODE` or `CODE@NODE`.
pub(crate) fn parse(plan: &Plan, flags: &[String]) -> Result<Vec<Fault>, Invalid> {
    let mut wanted = Vec::new();
    for flag in flags {
        let (code, node) = flag.split_once('@').map_or((flag.as_str(), None), |(code, node)| (code, Some(node)));
        wanted.push((one_of("fault", code)?, node));
    }
    place(plan, wanted)
}

pub(crate) fn place<'a>(
    plan: &Plan,
    wanted: impl IntoIterator<Item = (CauseCode, Option<&'a str>)>,
) -> Result<Vec<Fault>, Invalid> {
    let mut faults = Vec::new();
    for (code, node) in wanted {
        if code == CauseCode::Unknown {
            return Err(Invalid("`unknown` is what is left when no cause fits, and cannot be caused".into()));
        }
        let node = if code.is_cluster_wide() {
            let node = names::node_name(plan, node.unwrap_or("control-plane"))?;
            let refusal = || Invalid(format!("{code} is a fault of the whole cluster; name no node"));
            (node == plan.control_plane()).then_some(node).ok_or_else(refusal)?
        } else {
            names::worker_name(plan, node.unwrap_or("worker"))?
        };
        let fault = Fault { code, node };
        if !faults.contains(&fault) {
            faults.push(fault);
        }
    }
    Ok(faults)
}

/// The faults that flags ask for on a cluster that exists, and has this network.
pub fn faults_for_kept(plan: &Plan, cni: Option<Cni>, flags: &[String]) -> Result<Vec<Fault>, Invalid> {
    let faults = parse(plan, flags)?;
    for fault in &faults {
        if fault.code.strikes_at_join() {
            return Err(Invalid(format!("{} has to be caused before the join; use `e2e --fault`", fault.code)));
        }
        if fault.code.needs_calico() && cni != Some(Cni::Calico) {
            return Err(needs_calico(fault));
        }
    }
    Ok(faults)
}

pub(crate) fn needs_calico(fault: &Fault) -> Invalid {
    Invalid(format!("causing {} takes Calico, and the cluster's network is the routed one", fault.code))
}
