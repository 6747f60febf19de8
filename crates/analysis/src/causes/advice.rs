//! What each cause means, and what to do about it. Commands are between backticks.

use nodeproof_model::{
    CauseCode::{self, *},
    Probe,
};

/// The summary and the fix.
pub(super) fn of(code: CauseCode, layer: Probe) -> (String, String) {
    let (summary, fix) = match code {
        ApiBlockedForPods => (
            "Pods cannot reach the API Service, although their node can.",
            "Something drops what the node forwards from pods to the API server's port. Look at the forward hook in \
             `nft list ruleset` on the node, and at any policy on pods' egress.",
        ),
        ApiEndpointUnroutable => (
            "Workers reach the API server at the address that they joined by, but not at the one that it advertises.",
            "The `kubernetes` Service leads to the advertised address, so route that address from the workers, without \
             NAT, or correct `--advertise-address`. Do not advertise a NodePort of that same Service: it would loop.",
        ),
        PodNetworkBlocked => (
            "Pod traffic does not cross between this node and the others.",
            "Let the pod network's traffic pass between the nodes, in every firewall on the way: UDP 4789 for VXLAN, or \
             the pod ranges themselves on a routed network.",
        ),
        ForwardingBlocked => (
            "The node reaches its pods, but forwards nothing between them.",
            "Remove the rule or the default policy that drops or rejects on the forward hook (`nft list ruleset`), and \
             check that `net.ipv4.ip_forward` is 1.",
        ),
        MtuBlackHole => (
            "Small packets pass, and full-size ones vanish.",
            "Lower the pods' MTU to the path's, less the overlay's header (50 bytes for VXLAN; `veth_mtu` in Calico's \
             ConfigMap), or raise the path's. Then recreate the pods.",
        ),
        ServiceProxyStale => (
            "Older Services work on this node, and new ones never do.",
            "kube-proxy has stopped following the API server. Check that the server in its kubeconfig is still right \
             and can be reached from the node, then restart its pod.",
        ),
        KubeletDnsWrong => (
            "The kubelet gives pods a nameserver that is not the DNS Service.",
            "Set `clusterDNS` in /var/lib/kubelet/config.yaml to the DNS Service's address, restart the kubelet, and \
             recreate the pods.",
        ),
        DnsDown => (
            "The cluster's DNS has no server that answers.",
            "Look at `kubectl -n kube-system get deploy,pods,svc -l k8s-app=kube-dns` and those pods' logs. Scale it up \
             if it is at zero; if CoreDNS reports a loop, give it an upstream that is not itself.",
        ),
        CniBroken => (
            "The CNI plugin fails to set up new pods.",
            "Restart the CNI's pod on the node, which installs the plugin and its credentials again. Check that \
             /opt/cni/bin has every plugin that /etc/cni/net.d names.",
        ),
        CniAgentStalled => (
            "New pods get an address, but nothing reaches them, not even their own node.",
            "The CNI's agent has stopped programming new pods. Read its log, and restart its pod on the node.",
        ),
        CniWrongAddress => (
            "Calico has picked another address for the node than its InternalIP.",
            "Set `IP_AUTODETECTION_METHOD=kubernetes-internal-ip` on calico-node, and restart its pod on the node.",
        ),
        PodRangeExhausted => (
            "The node has no pod address left to give.",
            "Enlarge the pod range or add a pool, and release addresses that have leaked: `calicoctl ipam check`, or \
             the files under /var/lib/cni/networks.",
        ),
        ImageUnavailable => (
            "The node does not have the pod's image, and cannot pull it.",
            "Load the image into the node, or give the node a way to its registry and credentials for it. Check that \
             disk pressure is not making the kubelet delete images.",
        ),
        KubeletUnreachable => (
            "The kubelet is alive, but the API server cannot reach it for logs and exec.",
            "Let TCP 10250 pass from the control plane to the node's InternalIP.",
        ),
        LeftoverTaint => (
            "A taint keeps ordinary pods off the node.",
            "Find out why the controller that should remove the taint has not, such as the cloud controller manager \
             for `uninitialized`. If none is meant to, remove it with `kubectl taint node NODE KEY-`.",
        ),
        StorageBroken => (
            "A pod on this node cannot use a new claim of the default StorageClass.",
            "If the claim does not bind, read its events and the provisioner's log. If the write fails, check the \
             space and the permissions of the volume's directory on the node.",
        ),
        PolicyNotEnforced => (
            "A connection that a NetworkPolicy forbids still works.",
            "Look for a policy that takes precedence, such as a GlobalNetworkPolicy of a lower order, and for errors in \
             the log of the CNI's agent.",
        ),
        ApiUnreachable => (
            "The node cannot connect to the API server, which is up.",
            "Let TCP 6443 pass from the node to the control plane, and check that the control plane's name resolves to \
             an address that the node has a route to.",
        ),
        JoinTokenInvalid => (
            "The API server answers, but the join token has expired or is gone.",
            "Make a new token just before the join, with `kubeadm token create`, and give it a life longer than the \
             machine takes to boot.",
        ),
        ProxyIntercepts => (
            "The node reaches the API server directly, but its proxy settings send kubeadm elsewhere.",
            "Add the control plane's name and the node, pod and Service ranges to `NO_PROXY`, for kubeadm, the kubelet \
             and containerd.",
        ),
        KubeadmConfMissing => (
            "The node has no /kind/kubeadm.conf, which it needs to follow a change of address.",
            "Write kubeadm's configuration to /kind/kubeadm.conf, and run kubeadm with that very file. To mend a control \
             plane, put the file there with its new address and run `kubeadm init phase certs apiserver --config \
             /kind/kubeadm.conf`.",
        ),
        EndpointPinnedToIp => (
            "Stored clients dial the API server at an address that the control plane has given up.",
            "Set `controlPlaneEndpoint` to a name that follows the control plane; loopback cannot serve separate workers. \
             To mend the cluster, put that name in each config that the evidence lists, and restart kube-proxy.",
        ),
        Unknown => ("The cause is unknown.", where_to_look(layer)),
    };
    (summary.to_owned(), fix.to_owned())
}

fn where_to_look(layer: Probe) -> &'static str {
    match layer {
        Probe::Restart => "Look at the node's console and the kubelet's journal.",
        Probe::NodeReady => "Look at the output of the join, the kubelet's journal, and the node's DaemonSet pods.",
        Probe::CniReady | Probe::ProxyReady => "Look at the state, events and log of the DaemonSet's pod on the node.",
        Probe::DnsReady | Probe::Dns => "Look at the DNS Service, its pods' logs and upstream, and rules for port 53.",
        Probe::Scheduler => "Look at the probe pod's events, the node's taints, and the kubelet's journal.",
        Probe::Kubelet => "Look at the kubelet's journal and its serving certificate.",
        Probe::PodNetwork => "Look at the node's routes and packet rules, and at the CNI's log.",
        Probe::Service => "Look at the log of kube-proxy on the node, and at the node's packet rules.",
        Probe::Api => "Look at the endpoints of the `kubernetes` Service, and the way to them from the node.",
        Probe::Policy => "Look at the log of the CNI's agent, and for a policy that denies too much.",
        _ => "Look at the events of the pod and its claim, and at the kubelet's journal.",
    }
}
