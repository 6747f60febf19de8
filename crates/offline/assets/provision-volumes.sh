#!/bin/bash
# Makes a volume for each claim of the class nodeproof/local-path, on the node that the scheduler has chosen, and deletes
# it once it is released. The directory is made by the node, when it mounts the volume.
set -u
export KUBECONFIG=/etc/kubernetes/admin.conf
readonly provisioner=nodeproof/local-path

kube() { kubectl --server=https://localhost:6443 "$@"; }

# Prints a line by a Go template for each object of a kind, now and whenever one changes.
follow() { kube get "$1" --all-namespaces --watch --output=go-template="$2{{\"\n\"}}"; }

# Sets `lines` to the next line and all that follow it at once. A kubectl takes as long for many objects as for one.
take() {
    local line
    read -r line || return
    lines=("$line")
    [[ -z $line ]] || sleep 0.05
    while read -t 0 && read -r line; do lines+=("$line"); done
}

volume() {
    local node=$1 uid=$2 namespace=$3 name=$4 class=$5 size=$6 modes=$7
    cat <<VOLUME
---
apiVersion: v1
kind: PersistentVolume
metadata: { name: "pvc-$uid", annotations: { pv.kubernetes.io/provisioned-by: $provisioner } }
spec:
  claimRef: { namespace: "$namespace", name: "$name", uid: "$uid" }
  storageClassName: "$class"
  capacity: { storage: "$size" }
  accessModes: [$modes]
  persistentVolumeReclaimPolicy: Delete
  flexVolume: { driver: $provisioner }
  nodeAffinity:
    required:
      nodeSelectorTerms: [{ matchExpressions: [{ key: kubernetes.io/hostname, operator: In, values: ["$node"] }] }]
VOLUME
}

provide() {
    local -A made=()
    local line wanted node uid namespace name class size modes names volumes
    follow persistentvolumeclaims '{{if and .metadata.annotations (not .spec.volumeName) (ne .spec.volumeMode "Block")}}
        {{- or (index .metadata.annotations "volume.kubernetes.io/storage-provisioner") "-"}}
        {{- with index .metadata.annotations "volume.kubernetes.io/selected-node"}} {{.}} {{$.metadata.uid}}
        {{- ""}} {{$.metadata.namespace}} {{$.metadata.name}} {{$.spec.storageClassName}}
        {{- ""}} {{$.spec.resources.requests.storage}} {{range $.spec.accessModes}}{{.}},{{end}}{{end}}{{end}}' |
        while take; do
            names=() volumes=
            for line in "${lines[@]}"; do
                read -r wanted node uid namespace name class size modes <<<"$line"
                [[ $wanted == "$provisioner" && -n $uid && -z ${made[$uid]:-} ]] || continue
                made[$uid]=yes names+=("pvc-$uid")
                volumes+=$(volume "$node" "$uid" "$namespace" "$name" "$class" "$size" "$modes")$'\n'
            done
            [[ -z $volumes ]] || kube create --validate=false --filename=- <<<"$volumes" ||
                kube get persistentvolume "${names[@]}" || kill $$
        done
}

reclaim() {
    local line names
    follow persistentvolumes '{{if and .spec.flexVolume (not .metadata.deletionTimestamp)}}
        {{- .spec.flexVolume.driver}}:{{.spec.persistentVolumeReclaimPolicy}}:{{.status.phase}} {{.metadata.name}}{{end}}' |
        while take; do
            names=()
            for line in "${lines[@]}"; do
                [[ ${line% *} != "$provisioner:Delete:Released" ]] || names+=("${line#* }")
            done
            ((${#names[@]} == 0)) || kube delete persistentvolume "${names[@]}" --ignore-not-found --wait=false || kill $$
        done
}

# kubeadm needs the cores meanwhile, and a look at the port costs far less than a kubectl.
until (: </dev/tcp/localhost/6443) 2>/dev/null && kube get --raw='/api/v1/persistentvolumes?limit=1' >/dev/null 2>&1; do
    sleep 2
done

# When either ends, as it does with the API server, systemd starts both again.
provide &
reclaim &
wait -n
