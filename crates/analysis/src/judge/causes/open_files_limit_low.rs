//! The soft limit on open files is under 1024, or the hard one under 4096.

use crate::judge::case::*;

pub(super) const CAUSE: Declaration = Declaration {
    code: "open-files-limit-low",
    summary: "Containers may open too few files for an ordinary server.",
    fix: "Raise `LimitNOFILE` in the container runtime's unit, or the runtime's default ulimit, and restart it.",
    fits: |case| case.failed_with(Path::OpenFiles, ErrorKind::Limit),
};
