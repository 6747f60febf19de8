# What `cargo xtask e2e` does with no scenario. Every key is optional, and flags override the file.
name: default
kubernetes: "1.34"
cni: auto
pools:
  - { name: general, count: 2 }
