# yaml-language-server: $schema=../docs/scenario.schema.json
# Every way in which addresses can change across a restart. Each step ends with a proof of both workers.
name: restarts
steps:
  - restart: { nodes: [control-plane], rotateIp: true }
  - restart: { nodes: [worker], rotateIp: true }
  - restart: { nodes: [worker, worker2], swapIps: true }
  - restart: { rotateIp: true }
