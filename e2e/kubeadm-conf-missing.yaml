# yaml-language-server: $schema=../docs/scenario.schema.json
# kubeadm's configuration is not where the node image looks for it, so the control plane cannot follow a new address.
name: kubeadm-conf-missing
pools:
  - { name: general, count: 1 }
steps:
  - restart: { nodes: [control-plane], rotateIp: true }
faults: [{ code: kubeadm-conf-missing }]
expect: { causes: [kubeadm-conf-missing] }
