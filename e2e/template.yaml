# yaml-language-server: $schema=../docs/scenario.schema.json
# One file for many clusters at once. Each gets ranges of its own; `plan` shows where every value comes from.
name: template
base: kind/base.yaml
pools:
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
