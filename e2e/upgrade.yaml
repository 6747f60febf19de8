# yaml-language-server: $schema=../docs/scenario.schema.json
# A cluster that moves, is upgraded and grows.
name: upgrade
kubernetes: "1.33"
pools:
  - { name: general, count: 1 }
steps:
  - restart: { rotateIp: true }
  - upgrade: { kubernetes: "1.34" }
  - join: { workers: 1 }
