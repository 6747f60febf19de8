//! How work ends early, and how an error is put into words.

use anyhow::Result;
use nodeproof_probe::CancellationToken;

#[derive(Debug, thiserror::Error)]
#[error("interrupted")]
pub struct Interrupted;

/// Drops `work` if the token is cancelled. It must leave nothing that cleanup would not find.
pub async fn interruptible<T>(cancel: &CancellationToken, work: impl Future<Output = Result<T>>) -> Result<T> {
    cancel.run_until_cancelled(Box::pin(work)).await.unwrap_or_else(|| Err(Interrupted.into()))
}

/// An error with its causes, as `{:#}` has it, but without kube's dump of a whole answer of the API server.
pub fn explained(error: &anyhow::Error) -> String {
    // The next link has the server's words.
    let links = error.chain().filter(|link| !matches!(link.downcast_ref(), Some(kube::Error::Api(_))));
    links.map(ToString::to_string).collect::<Vec<_>>().join(": ")
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_refusal_by_the_api_server_is_said_once() {
        let refusal = kube::Error::Api(kube::core::Status::failure("no such node", "NotFound").boxed());
        let error = anyhow::Error::new(refusal).context("releasing w");
        assert_eq!(super::explained(&error), "releasing w: no such node: NotFound");
    }
}
