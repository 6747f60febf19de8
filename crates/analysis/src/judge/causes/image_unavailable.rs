//! A container waits for an image.

use crate::judge::case::*;

pub(super) const CAUSE: Declaration = Declaration {
    code: "image-unavailable",
    summary: "The node does not have the pod's image, and cannot pull it.",
    fix: "Load the image into the node, or give the node a way to its registry and credentials for it. Check that disk \
          pressure is not making the kubelet delete images.",
    fits: |case| found(case.pod_refused(ErrorKind::Image, &[""]), Vec::new()),
};
