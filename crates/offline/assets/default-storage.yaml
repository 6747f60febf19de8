# kind applies this file right after `kubeadm init`.

# The provisioner is /usr/local/bin/provision-volumes, on the control plane.
apiVersion: storage.k8s.io/v1
kind: StorageClass
metadata:
  name: standard
  annotations: { storageclass.kubernetes.io/is-default-class: "true" }
provisioner: nodeproof/local-path
volumeBindingMode: WaitForFirstConsumer
---
# The packaged CoreDNS does not know kubeadm's `cache { disable }`, so it caches nothing. A server block for the cluster's
# zones would watch the API once for each of them, and take as many times longer to start.
apiVersion: v1
kind: ConfigMap
metadata: { name: coredns, namespace: kube-system }
data:
  Corefile: |
    .:53 {
        errors
        health
        ready
        kubernetes cluster.local in-addr.arpa ip6.arpa {
            pods insecure
            fallthrough in-addr.arpa ip6.arpa
            ttl 30
        }
        forward . /etc/resolv.conf
        reload
    }
