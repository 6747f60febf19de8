//! Mounts a full file system on the volume directory.

use super::target::*;
use crate::cluster::volumes::DIRECTORIES;

pub(super) const FAULT: Declaration = fault("storage-broken", |at| Box::pin(at.node.shell(FILL, &DIRECTORIES)))
    .undone_by(|at| Box::pin(at.node.shell(UNMOUNT, &DIRECTORIES)));

const FILL: &str = r#"for directory; do
    mkdir -p "$directory" && volumes=$(ls "$directory")
    mount -t tmpfs -o size=1m fault "$directory"
    for volume in $volumes; do mkdir "$directory/$volume"; done
    head -c 1M /dev/zero >"$directory/filler"
done"#;
const UNMOUNT: &str = r#"for directory; do ! mountpoint -q "$directory" || umount -l "$directory"; done"#;
