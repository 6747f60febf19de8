# Two pools on the routed network, which needs no image from a registry.
name: two-pools
cni: routed
pools:
  - { name: general, count: 1 }
  - { name: batch, count: 1 }
