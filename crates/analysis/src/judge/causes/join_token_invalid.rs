//! The API server answers, and the token has expired or is gone.

use crate::judge::case::*;

pub(super) const CAUSE: Declaration = Declaration {
    code: "join-token-invalid",
    summary: "The API server answers, but the join token has expired or is gone.",
    fix: "Make a new token just before the join, with `kubeadm token create`, and give it a life longer than the \
          machine takes to boot.",
    fits: |case| case.join_failed_on(Path::JoinToken),
};
