# Unpacks mmdebstrap and Debian's keys into ./root, with package lists of its own.
set -eu
mkdir -p lists/partial
apt() { apt-get -qq -o "Dir::State::Lists=$PWD/lists" -o "Dir::Cache=$PWD" -o APT::Sandbox::User= "$@"; }
# One source that is out of reach must not hide the others.
apt update || true
apt download mmdebstrap debian-archive-keyring
for package in ./*.deb; do
    dpkg-deb --extract "$package" root
done
rm -rf lists ./*.deb ./*.bin
