//! Removes the agent's image from the node.

use super::target::*;

pub(super) const FAULT: Declaration =
    fault("image-unavailable", |at| Box::pin(inject(at))).undone_by(|at| Box::pin(at.agent.install(&at.node)));

async fn inject(at: &Target) -> Result<()> {
    // The CRI knows an image by its id too, and has it for as long as any name is left.
    let script = r#"digest=$(ctr -n k8s.io images ls | awk -v name="$1" '$1 == name { print $3 }')
        ctr -n k8s.io images rm --sync $(ctr -n k8s.io images ls | awk -v digest="$digest" '$3 == digest { print $1 }')"#;
    at.node.shell(script, &[&at.agent.image()]).await
}
