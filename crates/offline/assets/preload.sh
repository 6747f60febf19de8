# Makes the images of the archive on standard input part of the node image that this container will be committed as.
#
# Docker copies all of an image's /var for each node. So the bulk of containerd's store, unpacked, goes
# elsewhere, where all nodes share it, and /var has only links to that.
set -eu
store=/var/lib/containerd bulk=/usr/lib/nodeproof
blobs=io.containerd.content.v1.content/blobs/sha256 snapshots=io.containerd.snapshotter.v1.overlayfs/snapshots

containerd </dev/null >/dev/null 2>&1 &
tries=0
until ctr version >/dev/null 2>&1 </dev/null || [ $((tries += 1)) -gt 300 ]; do
    sleep 0.1
done
cat >/var/archive.tar
ctr --namespace=k8s.io images import --no-unpack /var/archive.tar
# A layer that deletes files cannot be kept unpacked in an image, where the deletions would count as the image's own.
deletes() { tar -tf "$1" 2>/dev/null | grep -qE '(^|/)\.wh\.'; }
unpack=yes
for blob in "$store/$blobs"/*; do
    [ -L "$blob" ] || ! deletes "$blob" || unpack=no
done
[ $unpack = no ] || ctr --namespace=k8s.io images import /var/archive.tar
kill $!
wait

for kind in $blobs $snapshots; do
    mkdir -p "$bulk/$kind"
    for part in "$store/$kind"/*; do
        if [ -e "$part" ] && [ ! -L "$part" ]; then
            mv "$part" "$bulk/$kind/"
            ln -s "$bulk/$kind/${part##*/}" "$part"
        fi
    done
done
# /var is a volume here, since unpacking needs a real file system. This reaches the image's own, beneath it.
mount --bind / /mnt
rm -rf "/mnt$store" /mnt/var/cache/* /mnt/var/lib/apt /mnt/var/lib/dpkg/info /run/containerd
cp -a "$store" "/mnt$store"
umount /mnt
