#!/bin/sh
# Makes a privileged container fit to be a node, then becomes systemd.
set -eu

# A writable /sys would tell systemd that it owns the machine's devices.
mount -o remount,ro /sys
mount --make-rshared /

rm -f /etc/machine-id
systemd-machine-id-setup

# The kubelet insists on these values, and they belong to the host. It gets files that hold them.
for setting in vm/overcommit_memory=1 kernel/panic=10 kernel/panic_on_oops=1; do
    name=${setting%=*}
    echo "${setting#*=}" >"/kind/sysctl-${name#*/}"
    mount --bind "/kind/sysctl-${name#*/}" "/proc/sys/$name"
done

# On cgroup v1 the kubelet's root must exist in every hierarchy. Each is made a mount point, or
# systemd would tidy the empty group away.
if [ ! -f /sys/fs/cgroup/cgroup.controllers ]; then
    mount --make-rprivate /sys/fs/cgroup
    for hierarchy in $(findmnt --list --noheadings --types cgroup --output TARGET); do
        groups="kubelet kubelet.slice"
        # systemd has no use for this hierarchy, and tidies it whenever a pod's slice is made. A kubelet that is making
        # another pod's group just then finds the parent gone, and tries again only ten seconds later.
        if [ -f "$hierarchy/devices.list" ]; then
            pods=kubelet.slice/kubelet-kubepods.slice
            groups="$groups $pods/kubelet-kubepods-burstable.slice $pods/kubelet-kubepods-besteffort.slice"
        fi
        for group in $groups; do
            mkdir -p "$hierarchy/$group"
            if [ -f "$hierarchy/cpuset.cpus" ]; then
                cat "$hierarchy/cpuset.cpus" >"$hierarchy/$group/cpuset.cpus"
                cat "$hierarchy/cpuset.mems" >"$hierarchy/$group/cpuset.mems"
            fi
            mount --bind "$hierarchy/$group" "$hierarchy/$group"
        done
    done
    # systemd keeps track of its units in the cgroup v2 tree beside these. An engine inside a container gives a node no
    # place of its own there, which shows as processes from outside. Nodes would then take each other's units for theirs.
    if mount -t cgroup2 none /mnt 2>/dev/null; then
        if grep -qx 0 /mnt/cgroup.procs; then
            set -- "$@" systemd.unified_cgroup_hierarchy=0 systemd.legacy_systemd_cgroup_controller=1 \
                SYSTEMD_CGROUP_ENABLE_LEGACY_FORCE=1
        fi
        umount /mnt
    fi
fi

# Docker's resolver is on this container's loopback, where pods cannot reach it: CoreDNS would
# forward to itself. So it is given the gateway's address, which means the same in every pod.
resolver=127.0.0.11
gateway=$(ip -4 route show default | cut -d ' ' -f 3)
port() { ss --no-header --listening --numeric "--$1" src $resolver | sed -n "s/.*$resolver:\([0-9]*\).*/\1/p"; }
if [ -n "$gateway" ] && [ -n "$(port udp)" ]; then
    redirect="ip daddr $gateway udp dport 53 dnat to $resolver:$(port udp)
              ip daddr $gateway tcp dport 53 dnat to $resolver:$(port tcp)"
    nft -f - <<RULES
table ip nodeproof-resolver {
    chain pods { type nat hook prerouting priority -110; $redirect; }
    chain node { type nat hook output priority -110; $redirect; }
}
RULES
    echo 1 >/proc/sys/net/ipv4/conf/all/route_localnet
    # The file is a mount, so it is rewritten in place.
    configuration=$(sed "s/^nameserver .*/nameserver $gateway/" /etc/resolv.conf)
    echo "$configuration" >/etc/resolv.conf
fi
echo 1 >/proc/sys/net/ipv4/ip_forward

# kind's contract for a node that comes back on another address: the files that hold the node's own
# address follow it, and the API server's certificate is made anew from /kind/kubeadm.conf.
address=$(getent ahostsv4 "$(cat /etc/hostname)" | awk '{ print $1; exit }')
previous=$(cat /kind/old-ipv4 2>/dev/null || true)
printf %s "$address" >/kind/old-ipv4
if [ -n "$previous" ] && [ "$previous" != "$address" ]; then
    echo "The node has moved from $previous to $address."
    cd /etc/kubernetes
    for file in manifests/*.yaml controller-manager.conf scheduler.conf kubelet.conf \
        /kind/kubeadm.conf /var/lib/kubelet/kubeadm-flags.env; do
        [ ! -f "$file" ] || sed -i "s/\b$(echo "$previous" | sed 's/\./\\./g')\b/$address/g" "$file"
    done
    if [ -f pki/apiserver.crt ]; then
        rm pki/apiserver.crt pki/apiserver.key
        kubeadm init phase certs apiserver --config /kind/kubeadm.conf
    fi
    cd /
fi

exec "$@"
