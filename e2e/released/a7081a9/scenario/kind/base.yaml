# An ordinary kind configuration, which template.yaml takes as its base.
kind: Cluster
apiVersion: kind.x-k8s.io/v1alpha4
containerdConfigPatches:
  - |
    [plugins."io.containerd.grpc.v1.cri"]
    max_concurrent_downloads = 5
nodes:
  - role: control-plane
    labels: { ingress-ready: true }
