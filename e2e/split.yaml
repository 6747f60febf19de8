# Workers on a network of their own, with the control plane's addresses tunnelled through a gateway.
# docs/split.md explains it.
name: split
topology: split
exposure: full
