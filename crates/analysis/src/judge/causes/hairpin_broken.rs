//! A Service works for other pods, and not for its own backend.

use crate::judge::case::*;

pub(super) const CAUSE: Declaration = Declaration {
    code: "hairpin-broken",
    summary: "A pod cannot reach itself through its own Service.",
    fix: "Turn on hairpin mode in the CNI, or set the kubelet's `hairpinMode`, and check that such packets are \
          masqueraded and forwarded.",
    fits: |case| case.all_in(Probe::Hairpin, Observation::was_lost),
};
