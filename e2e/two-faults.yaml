# Breaks two of three workers, and exits 0 only if just these two causes are named.
name: two-faults
pools:
  - { name: general, count: 3 }
faults:
  - { code: mtu-black-hole, node: worker }
  - { code: pod-network-blocked, node: worker2 }
expect:
  causes: [mtu-black-hole, pod-network-blocked]
