//! Which fault goes on which node.

use nodeproof_model::{CauseCode, Change, Cni, CniChoice, Fault, Plan};

use crate::{Invalid, Origin, Scenario, Spelled, changes, names};

/// Reads a flag of the form `CODE` or `CODE@NODE`.
fn parse(plan: &Plan, flag: &str) -> Result<Fault, Invalid> {
    let (code, node) = flag.split_once('@').map_or((flag, None), |(code, node)| (code, Some(node)));
    place(plan, CauseCode::read(code)?, node)
}

fn place(plan: &Plan, code: CauseCode, node: Option<&str>) -> Result<Fault, Invalid> {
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
    Ok(Fault { code, node })
}

/// Adds the flags' faults to a plan, or else the scenario's, with whatever it takes to cause them.
///
/// `last` is the cluster as the plan's steps leave it. Gives the origin of each fault.
pub(crate) fn add(plan: &mut Plan, last: &Plan, scenario: &Scenario, flags: &[String]) -> Result<Vec<Origin>, Invalid> {
    let flagged = flags.iter().map(|flag| (parse(last, flag), Origin("--fault".to_owned())));
    let written = scenario.keys.faults.iter().filter(|_| flags.is_empty()).map(|written| {
        (place(last, written.value.code.value, written.value.node.as_deref()), scenario.at(written.line))
    });
    let mut origins = Vec::new();
    for (fault, origin) in flagged.chain(written) {
        let fault = fault.map_err(|why| origin.refuse(why))?;
        if fault.code.needs_known_cni() && plan.cni == CniChoice::Manifest {
            return Err(origin.refuse(needs_known_cni(&fault)));
        }
        if fault.code.needs_calico() {
            if plan.cni == CniChoice::Routed {
                return Err(origin.refuse(needs_calico(&fault)));
            }
            plan.cni = CniChoice::Calico;
        }
        let brings_out = |step: &Change| matches!(step, Change::Restart(restart) if restart.moves(&fault.node));
        if fault.code.strikes_at_restart() && !plan.steps.iter().any(brings_out) {
            plan.steps.push(Change::Restart(changes::restart(last, &[], true, false)?));
        }
        if !plan.faults.contains(&fault) {
            plan.faults.push(fault);
            origins.push(origin);
        }
    }
    Ok(origins)
}

/// The faults that flags ask for on a cluster that exists, and has this network.
pub fn faults_for_kept(plan: &Plan, cni: Option<Cni>, flags: &[String]) -> Result<Vec<Fault>, Invalid> {
    let mut faults = Vec::new();
    for flag in flags {
        let fault = parse(plan, flag)?;
        if !fault.code.strikes_at_once() {
            let moment = if fault.code.strikes_at_join() { "the join" } else { "a restart" };
            return Err(Invalid(format!("{} has to be caused before {moment}; use `e2e --fault`", fault.code)));
        }
        if fault.code.needs_known_cni() && matches!(cni, Some(Cni::Other | Cni::Named(_))) {
            return Err(needs_known_cni(&fault));
        }
        if fault.code.needs_calico() && cni != Some(Cni::Calico) {
            return Err(needs_calico(&fault));
        }
        if !faults.contains(&fault) {
            faults.push(fault);
        }
    }
    Ok(faults)
}

fn needs_calico(fault: &Fault) -> Invalid {
    Invalid(format!("causing {} takes Calico, and the cluster's network is the routed one", fault.code))
}

fn needs_known_cni(fault: &Fault) -> Invalid {
    Invalid(format!("{} cannot be caused in a network from --cni-manifest", fault.code))
}
