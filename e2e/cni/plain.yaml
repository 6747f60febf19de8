# A small CNI for tests, of either IP family or both. It needs no image of its own: it borrows the node's programs.
apiVersion: v1
kind: Namespace
metadata: { name: plain-cni }
---
apiVersion: v1
kind: ServiceAccount
metadata: { name: plain-cni, namespace: plain-cni }
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: { name: plain-cni }
rules: [{ apiGroups: [""], resources: [nodes], verbs: [list, watch] }]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: { name: plain-cni }
roleRef: { apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: plain-cni }
subjects: [{ kind: ServiceAccount, name: plain-cni, namespace: plain-cni }]
---
apiVersion: apps/v1
kind: DaemonSet
metadata: { name: plain-cni, namespace: plain-cni, labels: { app: plain-cni } }
spec:
  selector: { matchLabels: { app: plain-cni } }
  template:
    metadata: { labels: { app: plain-cni }, annotations: { range: "${POD_CIDR}" } }
    spec:
      serviceAccountName: plain-cni
      hostNetwork: true
      tolerations: [{ operator: Exists }]
      terminationGracePeriodSeconds: 0
      volumes:
        - { name: programs, hostPath: { path: /usr } }
        - { name: config, hostPath: { path: /etc/cni/net.d } }
        - { name: kubelet, hostPath: { path: /etc/kubernetes/kubelet.conf } }
      containers:
        - name: route
          image: registry.k8s.io/kube-proxy:v1.34.3
          imagePullPolicy: Never
          securityContext: { capabilities: { add: [NET_ADMIN] } }
          env: [{ name: NODE, valueFrom: { fieldRef: { fieldPath: spec.nodeName } } }]
          volumeMounts:
            - { name: programs, mountPath: /usr, readOnly: true }
            - { name: config, mountPath: /config }
            - { name: kubelet, mountPath: /kubelet.conf, readOnly: true }
          command:
            - sh
            - -c
            - |
              account=/var/run/secrets/kubernetes.io/serviceaccount
              line='{.metadata.name}|{.spec.podCIDRs[*]}|{.status.addresses[?(@.type=="InternalIP")].address}{"\n"}'
              family() { case $1 in *:*) echo ::/0 ;; *) echo 0.0.0.0/0 ;; esac; }
              kubectl --server "$(sed -n 's/ *server: //p' /kubelet.conf)" --certificate-authority $account/ca.crt \
                  --token "$(cat $account/token)" get nodes --watch --output jsonpath="$line" |
              while IFS='|' read -r name ranges addresses; do
                  own= routes=
                  for range in $ranges; do
                      own="$own${own:+,}[{\"subnet\":\"$range\"}]"
                      routes="$routes${routes:+,}{\"dst\":\"$(family "$range")\"}"
                      for address in $addresses; do
                          [ "$name" = "$NODE" ] || [ "$(family "$range")" != "$(family "$address")" ] ||
                              ip route replace "$range" via "$address"
                      done
                  done
                  if [ "$name" = "$NODE" ] && [ -n "$own" ] && [ ! -e /config/10-plain.conflist ]; then
                      plugin="{\"type\":\"ptp\",\"ipam\":{\"type\":\"host-local\",\"ranges\":[$own],\"routes\":[$routes]}}"
                      echo "{\"cniVersion\":\"1.0.0\",\"name\":\"plain\",\"plugins\":[$plugin]}" >/config/new
                      mv /config/new /config/10-plain.conflist
                  fi
              done
