//! Gives containerd's unit `LimitNOFILE=256:1024`.

use super::target::*;

pub(super) const FAULT: Declaration =
    fault("open-files-limit-low", |at| Box::pin(inject(at))).undone_by(|at| Box::pin(undo(at)));

const DROP_IN: &str = "/run/systemd/system/containerd.service.d/zz-fault.conf";
const RESTART: &str = "systemctl daemon-reload; systemctl restart containerd; ctr version";

async fn inject(at: &Target) -> Result<()> {
    at.node.write(DROP_IN, "644", "[Service]\nLimitNOFILE=256:1024\n").await?;
    at.node.shell(RESTART, &[]).await
}

async fn undo(at: &Target) -> Result<()> {
    at.node.shell(&format!(r#"rm -f "$1"; {RESTART}"#), &[DROP_IN]).await
}
