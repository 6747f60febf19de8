# yaml-language-server: $schema=../docs/scenario.schema.json
# The API server follows its new address, and admin.conf, kube-proxy and cluster-info still dial the old one.
name: endpoint-pinned-to-ip
pools:
  - { name: general, count: 1 }
steps:
  - restart: { rotateIp: true }
faults: [{ code: endpoint-pinned-to-ip }]
expect: { causes: [endpoint-pinned-to-ip] }
