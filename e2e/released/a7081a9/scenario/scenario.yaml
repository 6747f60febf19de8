name: released
kubernetes: "1.33"
cni: routed
base: kind/base.yaml
pools:
  - { name: general, count: 2 }
  - name: batch
    labels: { node-role.kubernetes.io/batch: "", release: 1.30 }
    taints: [dedicated=batch:NoSchedule]
configs:
  nftables:
    - { op: add, path: /networking/kubeProxyMode, value: nftables }
ranges:
  nodes: { from: 172.26.0.0/16, prefix: 26 }
  pods: { from: 10.40.0.0/14, prefix: 20 }
  services: { from: 10.44.0.0/16, prefix: 24 }
use: [nftables, "id:ranges"]
deadlines: { storage: 1m30s }
probes: [api, dns, pod-network, service]
steps:
  - restart: { nodes: [worker, worker2], swapIps: true }
  - upgrade: { kubernetes: "1.34" }
  - join: { workers: 1 }
  - check
faults:
  - { code: mtu-black-hole, node: worker }
expect:
  causes: [mtu-black-hole]
