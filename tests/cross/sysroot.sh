#!/usr/bin/env bash
# Unpacks Debian's arm64 libraries into a directory. apt runs on lists and a cache of its own, so this needs no root
# and the machine's packages and architectures stay as they are.
# Usage, from the repository's root: sysroot.sh DIRECTORY
set -euo pipefail

mkdir -p "$(dirname "$1")"
root=$(realpath -m "$1")
exec 9>"$root.lock"
flock 9 # other checkouts share it

mapfile -t libraries < <(tools/scripts/packages.sh libraries && echo libgomp1)
[ "$(cat "$root/libraries" 2>/dev/null)" != "${libraries[*]}" ] || exit 0

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
mkdir -p "$work/lists/partial" "$work/cache/archives/partial"
touch "$work/status"
cat >"$work/apt.conf" <<CONF
#clear APT::Architectures;
#clear APT::Update;
APT { Architecture "arm64"; Architectures { "arm64"; }; Sandbox::User "$(id -un)"; };
Dir { State "$work" { lists "$work/lists"; status "$work/status"; }; Cache "$work/cache"; };
Debug::NoLocking "true";
Acquire::Languages "none";
CONF

echo "Fetching for arm64: ${libraries[*]}" >&2
apt-get -qq -c "$work/apt.conf" update || true # one broken source need not stop the rest
if ! apt-get -qq -c "$work/apt.conf" install --download-only --no-install-recommends "${libraries[@]}" >/dev/null; then
    echo "Could not get them. This needs a network, and apt sources that have arm64, as Debian's do." >&2
    exit 1
fi

rm -rf "$root"
mkdir -p "$root/DEBIAN"
for package in "$work"/cache/archives/*.deb; do
    case ${package##*/} in
    # The cross compiler has its own, and the two must not mix.
    libc6* | linux-libc-dev* | libgcc* | libgomp*) dpkg-deb --extract "$package" "$root/runtime" ;;
    *) dpkg-deb --extract "$package" "$root" ;;
    esac
    # dpkg-shlibdeps looks here for the package and the version that a library's symbols call for.
    for list in shlibs symbols; do
        dpkg-deb --info "$package" "$list" >>"$root/DEBIAN/$list" 2>/dev/null || true
    done
done
# A link that leads out of the directory would make the linker fall back on the static library.
find "$root/usr/lib" -lname '/*' | while read -r link; do
    ln -sfr "$root$(readlink "$link")" "$link"
done
echo "${libraries[*]}" >"$root/libraries"
