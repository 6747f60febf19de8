#!/bin/sh
# On cgroup v2 a controller reaches the kubelet's groups only if every parent hands it down.
set -eu
cd /sys/fs/cgroup
[ -f cgroup.controllers ] || exit 0
mkdir -p kubelet kubelet.slice
for group in . kubelet kubelet.slice; do
    for controller in $(cat "$group/cgroup.controllers"); do
        echo "+$controller" >"$group/cgroup.subtree_control"
    done
done
