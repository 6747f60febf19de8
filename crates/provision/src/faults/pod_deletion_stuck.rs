//! Has the loopback CNI plugin fail every DEL.

use super::target::*;

pub(super) const FAULT: Declaration = fault("pod-deletion-stuck", |at| Box::pin(inject(at)))
    .undone_by(|at| Box::pin(at.node.shell(r#"[ ! -e "$2" ] || mv "$2" "$1""#, &[PLUGIN, REAL])));

/// The runtime calls it on every network.
const PLUGIN: &str = "/opt/cni/bin/loopback";
const REAL: &str = "/opt/cni/real-loopback";

async fn inject(at: &Target) -> Result<()> {
    at.node.shell(r#"[ -e "$2" ] || cp -p "$1" "$2""#, &[PLUGIN, REAL]).await?;
    let refusal = json!({ "cniVersion": "0.3.1", "code": 999, "msg": "this plugin was told to fail" });
    let script = format!("#!/bin/sh\n[ \"$CNI_COMMAND\" != DEL ] && exec {REAL}\necho '{refusal}'\nexit 1\n");
    at.node.write(PLUGIN, "755", script).await
}
