#!/bin/sh
# Runs once, in the container that is committed as the node image. Reads the component images.
set -eu

# These would act on the host's kernel or consoles, which a privileged container shares.
systemctl --root=/ mask systemd-binfmt.service proc-sys-fs-binfmt_misc.automount systemd-sysctl.service \
    systemd-modules-load.service systemd-logind.service systemd-pstore.service getty.target console-getty.service \
    apt-daily.timer apt-daily-upgrade.timer fstrim.timer
systemctl --root=/ enable containerd.service kubelet.service
systemctl --root=/ set-default multi-user.target

mkdir -p /opt/cni/bin /etc/cni/net.d /etc/kubernetes/manifests
for plugin in loopback ptp host-local portmap; do
    cp "/usr/lib/cni/$plugin" /opt/cni/bin/
done

containerd </dev/null >/dev/null 2>&1 &
tries=0
until ctr version >/dev/null 2>&1 </dev/null || [ $((tries += 1)) -gt 30 ]; do
    sleep 0.2
done
# Unpacking needs a real file system under /var, which only a running node has.
ctr --namespace=k8s.io images import --no-unpack -
kill $!
wait
rm -rf /run/containerd "$0"
