#!/usr/bin/env bash
# Makes a small Debian system for qemu from this machine's apt sources: DIRECTORY/root.ext4 and DIRECTORY/vmlinuz.
# It is made again only for a new source or package. Asks for sudo if not root.
# Usage: guest-root.sh DIRECTORY PACKAGE...
set -euo pipefail

mkdir -p "$1"
guest=$(realpath "$1")
shift
exec 9>"$guest/lock"
flock 9 # other checkouts share it

as_root=()
[ "$(id -u)" -eq 0 ] || as_root=(sudo)

# shellcheck disable=SC2016 # apt's own placeholders
sources=$(apt-get indextargets --format 'deb $(REPO_URI) $(RELEASE) $(COMPONENT)' \
    'Origin: Debian' 'Identifier: Packages' | sort -u)
if [ -z "$sources" ]; then
    echo "The guest is made from Debian's packages, and apt knows of none here. On Debian, run: apt-get update" >&2
    exit 1
fi
packages=$(printf '%s\n' systemd systemd-sysv dbus mosquitto mosquitto-clients busybox jq "$@")
recipe=$sources$'\n'$packages
touch "$guest/recipe"
grep -qvxFf "$guest/recipe" <<<"$recipe" || exit 0

work=$(mktemp -d)
trap '"${as_root[@]}" rm -rf --one-file-system "$work"' EXIT
chmod 755 "$work" # apt downloads as a user of its own
echo "Making the guest's root in $guest" >&2
"${as_root[@]}" mmdebstrap --quiet --variant=apt --include="${packages//$'\n'/,}" --dpkgopt=force-unsafe-io \
    "" "$work/root" - <<<"$sources"
truncate --size 0 "$guest/recipe" "$guest/root.ext4"
"${as_root[@]}" /sbin/mke2fs -q -t ext4 -d "$work/root" "$guest/root.ext4" 1G

# The cloud kernel has NVMe and ext4 built in, so it needs neither modules nor an initial RAM disk.
cd "$work"
apt-get -qq -o APT::Sandbox::User="$(id -un)" download \
    "$(apt-cache depends linux-image-cloud-amd64 | sed -n 's/ *Depends: //p')"
dpkg-deb --fsys-tarfile linux-image-*.deb | tar -xO --wildcards './boot/vmlinuz-*' >"$guest/vmlinuz"
echo "$recipe" >"$guest/recipe"
