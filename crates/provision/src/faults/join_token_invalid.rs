//! Gives the token one second to live.

use super::target::*;
use crate::cluster::worker::expire_token;

pub(super) const FAULT: Declaration =
    fault("join-token-invalid", |at| Box::pin(expire_token(&at.cluster, &at.client, &at.node.name)))
        .before(Moment::Join);
