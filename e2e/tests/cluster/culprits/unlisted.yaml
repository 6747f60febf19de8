# Faults that each break one worker by a mechanism that no `--fault` uses, as a blind test of naming the culprit.
# The faults and their expected culprits are model-written, before any run and without sight of the diagnosis code.

- name: uplink-forwarding-off
  networks: [routed, calico]
  inject: |
    echo 0 >/proc/sys/net/ipv4/conf/eth0/forwarding
  repair: |
    echo 1 >/proc/sys/net/ipv4/conf/eth0/forwarding
  culprit: The sysctl net.ipv4.conf.eth0.forwarding is 0, so nothing that arrives on eth0 is forwarded to pods, though ip_forward is 1.
  expect: [eth0, forwarding]

- name: default-ttl-one
  networks: [routed, calico]
  inject: |
    f=/proc/sys/net/ipv4/ip_default_ttl s=/var/tmp/saved-ttl
    [ -s $s ] || cat $f >$s
    echo 1 >$f
  repair: |
    s=/var/tmp/saved-ttl
    if [ -s $s ]; then cat $s >/proc/sys/net/ipv4/ip_default_ttl; fi
    rm -f $s
  culprit: The sysctl net.ipv4.ip_default_ttl is 1, so the node's own packets expire before they reach pods on other nodes.
  expect: [ip_default_ttl]

- name: udp-flows-forgotten
  networks: [routed, calico]
  inject: |
    f=/proc/sys/net/netfilter/nf_conntrack_udp_timeout s=/var/tmp/saved-udp-timeout
    [ -s $s ] || cat $f >$s
    echo 0 >$f
  repair: |
    s=/var/tmp/saved-udp-timeout
    if [ -s $s ]; then cat $s >/proc/sys/net/netfilter/nf_conntrack_udp_timeout; fi
    rm -f $s
  culprit: The sysctl net.netfilter.nf_conntrack_udp_timeout is 0, so replies from UDP Services are never translated back.
  expect: [nf_conntrack_udp_timeout]

- name: ephemeral-ports-all-reserved
  networks: [routed, calico]
  inject: |
    f=/proc/sys/net/ipv4/ip_local_reserved_ports s=/var/tmp/saved-reserved-ports
    [ -s $s ] || cat $f >$s
    echo 30000-65535 >$f
  repair: |
    s=/var/tmp/saved-reserved-ports
    if [ -s $s ]; then cat $s >/proc/sys/net/ipv4/ip_local_reserved_ports; fi
    rm -f $s
  culprit: The sysctl net.ipv4.ip_local_reserved_ports covers the whole ephemeral range, so the node cannot open a connection.
  expect: [ip_local_reserved_ports]

- name: vpn-table-captures-pods
  networks: [routed, calico]
  inject: |
    ip link add corpvpn0 type veth peer name corpvpn1
    ip link set corpvpn0 arp off up
    ip link set corpvpn1 arp off up
    ip route add "$PODS" dev corpvpn0 table 5270
    ip rule add priority 90 to "$PODS" lookup 5270
  repair: |
    while ip rule del priority 90 lookup 5270 2>/dev/null; do :; done
    ip route flush table 5270 2>/dev/null || true
    ip link del corpvpn0 2>/dev/null || true
  culprit: A policy routing rule looks the pod range up in table 5270, which sends it into the dead tunnel corpvpn0.
  expect: ["5270"]

- name: peer-range-null-routed
  networks: [routed]
  inject: |
    range=$(ip -4 route show via "$PEER_IP" | sed -n '1s/ .*//p')
    case $range in *.0/24) ;; *) echo "no /24 is routed by way of $PEER_IP" >&2; exit 1 ;; esac
    ip route add blackhole "${range%.0/24}.0/25" metric 77
    ip route add blackhole "${range%.0/24}.128/25" metric 77
  repair: |
    ip -4 route flush type blackhole metric 77
  culprit: Two blackhole routes in the main table are more specific than the route to the other worker's pod range.
  expect: [blackhole, /25]

- name: peer-pinned-to-old-mac
  networks: [routed, calico]
  inject: |
    ip neigh replace "$PEER_IP" lladdr 02:00:5e:10:20:30 nud permanent dev eth0
  repair: |
    ip neigh del "$PEER_IP" dev eth0 2>/dev/null || true
  culprit: A permanent neighbour entry on eth0 maps the other worker's address to 02:00:5e:10:20:30, which nothing holds.
  expect: ["02:00:5e:10:20:30"]

- name: uplink-mtu-lowered
  networks: [routed, calico]
  inject: |
    s=/var/tmp/saved-mtu
    [ -s $s ] || cat /sys/class/net/eth0/mtu >$s
    ip link set eth0 mtu 1280
    systemctl restart kubelet
  repair: |
    s=/var/tmp/saved-mtu
    if [ -s $s ]; then ip link set eth0 mtu "$(cat $s)"; fi
    rm -f $s
  culprit: The MTU of eth0 is 1280, below that of the rest of its network, so full-size frames to the node are dropped.
  expect: [eth0, mtu, "1280"]

- name: tap-steals-udp
  networks: [routed, calico]
  inject: |
    ip link add idstap0 type veth peer name idstap1
    ip link set idstap0 arp off up
    ip link set idstap1 arp off up
    tc qdisc add dev "$UPLINK" ingress
    tc filter add dev "$UPLINK" parent ffff: protocol ip prio 10 u32 \
      match ip protocol 17 0xff match ip dst "$PODS" action mirred egress redirect dev idstap0
  repair: |
    tc qdisc del dev "$UPLINK" ingress 2>/dev/null || true
    ip link del idstap0 2>/dev/null || true
  culprit: A tc ingress filter on the pod uplink redirects UDP for pods to idstap0, where it was meant to mirror it.
  expect: [idstap0]

- name: arp-allowed-on-uplink-only
  networks: [routed, calico]
  inject: |
    nft -f - <<'RULES'
    table arp antispoof {
      chain inbound {
        type filter hook input priority 0; policy drop;
        iifname "eth0" accept
      }
    }
    RULES
  repair: |
    nft delete table arp antispoof 2>/dev/null || true
  culprit: The chain inbound of the nftables table arp antispoof drops by policy all ARP but that of eth0, and so that of pods.
  expect: [antispoof]

- name: legacy-forward-policy-drop
  networks: [routed, calico]
  inject: |
    iptables-legacy -w -P FORWARD DROP
  repair: |
    iptables-legacy -w -P FORWARD ACCEPT
  culprit: The FORWARD chain of legacy iptables has the policy DROP, which the cluster's rules in iptables-nft cannot override.
  expect: [legacy, FORWARD, DROP]

- name: dns-sent-to-absent-stub
  networks: [routed, calico]
  inject: |
    nft -f - <<RULES
    table ip leakguard {
      chain capture {
        type nat hook prerouting priority -110;
        ip saddr $PODS udp dport 53 redirect to :5335
        ip saddr $PODS tcp dport 53 redirect to :5335
      }
    }
    RULES
  repair: |
    nft delete table ip leakguard 2>/dev/null || true
    conntrack -D -p udp --reply-port-src 5335 >/dev/null 2>&1 || true
  culprit: The nftables table ip leakguard redirects pods' DNS queries to the node's port 5335, where nothing listens.
  expect: [leakguard]

- name: replies-untracked
  networks: [routed]
  inject: |
    nft -f - <<RULES
    table ip webtuning {
      chain bypass {
        type filter hook prerouting priority -300;
        ip saddr $PODS tcp sport 8080 notrack
      }
    }
    RULES
  repair: |
    nft delete table ip webtuning 2>/dev/null || true
  culprit: A notrack rule in the nftables table ip webtuning hides replies from port 8080 from conntrack, so a Service's NAT is not reversed.
  expect: [webtuning, notrack]

- name: node-ports-forwarded-elsewhere
  networks: [routed, calico]
  inject: |
    iptables-nft -w -t nat -N FTP-PASSIVE
    iptables-nft -w -t nat -A FTP-PASSIVE -d "$OWN_IP" -p tcp --dport 30000:32767 -j DNAT --to-destination "$OWN_IP:2121"
    iptables-nft -w -t nat -I PREROUTING 1 -j FTP-PASSIVE
  repair: |
    while iptables-nft -w -t nat -D PREROUTING -j FTP-PASSIVE 2>/dev/null; do :; done
    iptables-nft -w -t nat -F FTP-PASSIVE 2>/dev/null || true
    iptables-nft -w -t nat -X FTP-PASSIVE 2>/dev/null || true
  culprit: The nat chain FTP-PASSIVE comes before kube-proxy's, and sends TCP for the NodePort range to the closed port 2121.
  expect: [FTP-PASSIVE]

- name: cluster-domain-wrong
  networks: [routed, calico]
  inject: |
    f=/var/lib/kubelet/config.yaml s=/var/tmp/saved-kubelet-domain
    [ -e $s ] || cp -p $f $s
    sed -i 's/^clusterDomain: *\(.*\)/clusterDomain: staging.\1/' $f
    grep -q '^clusterDomain: staging\.' $f
    systemctl restart kubelet
  repair: |
    s=/var/tmp/saved-kubelet-domain
    if [ -e $s ]; then cp -p $s /var/lib/kubelet/config.yaml; systemctl restart kubelet; rm $s; fi
  culprit: The kubelet's clusterDomain has a stray "staging." in front, so pods search a domain in which no Service exists.
  expect: [clusterDomain]

- name: debugging-handlers-off
  networks: [routed, calico]
  inject: |
    f=/var/lib/kubelet/config.yaml s=/var/tmp/saved-kubelet-handlers
    [ -e $s ] || cp -p $f $s
    sed -i '/^enableDebuggingHandlers:/d' $f
    printf '\nenableDebuggingHandlers: false\n' >>$f
    systemctl restart kubelet
  repair: |
    s=/var/tmp/saved-kubelet-handlers
    if [ -e $s ]; then cp -p $s /var/lib/kubelet/config.yaml; systemctl restart kubelet; rm $s; fi
  culprit: The kubelet's enableDebuggingHandlers is false, which turns off logs, exec and port-forward.
  expect: [enableDebuggingHandlers]

- name: pod-logs-read-only
  networks: [routed, calico]
  inject: |
    mount --bind /var/log/pods /var/log/pods
    mount -o remount,bind,ro /var/log/pods
  repair: |
    while grep -q ' /var/log/pods ' /proc/mounts; do umount -l /var/log/pods; done
  culprit: /var/log/pods is mounted read-only, so the kubelet cannot make a new pod's log directory.
  expect: [/var/log/pods]

- name: cni-directory-noexec
  networks: [routed, calico]
  inject: |
    mount --bind /opt/cni/bin /opt/cni/bin
    mount -o remount,bind,noexec /opt/cni/bin
  repair: |
    while grep -q ' /opt/cni/bin ' /proc/mounts; do umount -l /opt/cni/bin; done
  culprit: /opt/cni/bin is mounted noexec, so the runtime cannot run any CNI plugin.
  expect: [/opt/cni/bin, noexec]

- name: leftover-cni-config-wins
  networks: [routed, calico]
  inject: |
    echo '{"cniVersion": "0.3.1", "name": "weave", "plugins": [{"type": "weave-net", "hairpinMode": true}]}' >"${CNI_CONFIG%/*}/00-weave.conflist"
  repair: |
    rm -f "${CNI_CONFIG%/*}/00-weave.conflist"
  culprit: The leftover CNI config 00-weave.conflist sorts before the cluster's, and names a plugin that is not installed.
  expect: [00-weave.conflist]

- name: sandbox-image-missing
  networks: [routed, calico]
  inject: |
    f=/etc/containerd/config.toml s=/var/tmp/saved-containerd-config
    [ -e $s ] || cp -p $f $s
    sed -i 's|^\( *sandbox_image *= *\).*|\1"localhost:5000/mirror/pause:3.10"|' $f
    grep -q 'localhost:5000/mirror/pause' $f
    systemctl restart containerd
  repair: |
    s=/var/tmp/saved-containerd-config
    if [ -e $s ]; then cp -p $s /etc/containerd/config.toml; systemctl restart containerd; rm $s; fi
  culprit: The sandbox_image of containerd's config names an image that the node lacks, in a local registry that does not exist.
  expect: [sandbox_image]
  reported: ["localhost:5000/mirror/pause"]

- name: kube-proxy-suspended
  networks: [routed, calico]
  inject: |
    pid=$(pgrep -x kube-proxy)
    kill -STOP $pid
  repair: |
    for pid in $(pgrep -x kube-proxy || true); do kill -CONT "$pid" || true; done
  culprit: The node's kube-proxy process is stopped by SIGSTOP, so no new Service is programmed.
  expect: [kube-proxy, stop]

- name: pods-cgroup-short-of-pids
  networks: [routed, calico]
  inject: |
    s=/var/tmp/saved-pids
    for d in /sys/fs/cgroup/pids /sys/fs/cgroup; do
      d=$d/kubelet.slice/kubelet-kubepods.slice
      [ ! -e $d/pids.max ] || break
    done
    old=$(cat $d/pids.max)
    [ -s $s ] || echo "$d $old" >$s
    echo $(($(cat $d/pids.current) + 250)) >$d/pids.max
  repair: |
    s=/var/tmp/saved-pids
    if [ -s $s ]; then read -r d old <$s; echo "$old" >"$d/pids.max"; fi
    rm -f $s
  culprit: The pids.max of the cgroup kubelet-kubepods.slice leaves all of the node's pods only 250 more tasks between them.
  expect: [kubepods, pids.max]
