#!/usr/bin/env bash
# Installs the Debian or Ubuntu packages that a job needs and this machine lacks, through sudo if not root.
# Usage: packages.sh build|demo|test|cross|fuzz|deb|deb-cross|package|systemd|lint|bench|ci
# or, to list what tests link with: packages.sh libraries
set -euo pipefail

# Of a|b either will do, and a is the one to install.
libraries=(libjansson-dev libpcre2-dev libutf8proc-dev libyaml-dev libpaho-mqtt-dev libssl-dev
    libsqlite3-dev libncurses-dev 'libcurl4-openssl-dev|libcurl4-gnutls-dev')
build=(make gcc libc6-dev lowdown "${libraries[@]}")
demo=("${build[@]}" ca-certificates mosquitto mosquitto-clients)
test=("${demo[@]}" libcmocka-dev libfaketime openssl python3 python3-jsonschema python3-yaml poppler-utils tmux)
cross=("${build[@]}" libcmocka-dev libsimde-dev gcc-aarch64-linux-gnu libc6-dev-arm64-cross qemu-user python3)
deb=("${build[@]}" debhelper)
deb_cross=("${deb[@]}" gcc-aarch64-linux-gnu libc6-dev-arm64-cross)
package=("${deb_cross[@]}" qemu-user mosquitto mosquitto-clients git man-db lintian systemd zsh)
systemd=("${deb[@]}" mmdebstrap e2fsprogs qemu-system-x86)
bench=("${test[@]}" python3-pip g++ cmake ninja-build)
fuzz=("${build[@]}" libcmocka-dev clang python3)
grep -qs jammy /etc/os-release || fuzz+=(libclang-rt-dev) # Ubuntu 22.04's clang brings it along
lint=("${build[@]}" libcmocka-dev clang-format clang-tidy libsimde-dev libomp-dev shellcheck python3)

case "${1:-}" in
build) wanted=("${build[@]}") ;;
demo) wanted=("${demo[@]}") ;;
test) wanted=("${test[@]}") ;;
cross) wanted=("${cross[@]}") ;;
fuzz) wanted=("${fuzz[@]}") ;;
deb) wanted=("${deb[@]}") ;;
deb-cross) wanted=("${deb_cross[@]}") ;;
package) wanted=("${package[@]}") ;;
systemd) wanted=("${systemd[@]}") ;;
bench) wanted=("${bench[@]}") ;;
lint) wanted=("${lint[@]}") ;;
ci) wanted=("${test[@]}" "${cross[@]}" "${fuzz[@]}" "${package[@]}" "${lint[@]}" python3-venv) ;;
libraries)
    printf '%s\n' "${libraries[@]%%|*}" libcmocka-dev
    exit 0
    ;;
*)
    echo "Usage: $0 build|demo|test|cross|fuzz|deb|deb-cross|package|systemd|lint|bench|ci|libraries" >&2
    exit 2
    ;;
esac

if ! command -v apt-get >/dev/null; then
    echo "There is no apt here, so this assumes the equivalents of: ${wanted[*]%%|*}" >&2
    exit 0
fi

installed=$(dpkg-query --show --showformat '${db:Status-Status} ${Package}\n')
missing=()
for choices in "${wanted[@]}"; do
    grep -qxE "installed ($choices)" <<<"$installed" || missing+=("${choices%%|*}")
done
[ ${#missing[@]} -gt 0 ] || exit 0

as_root() {
    if [ "$(id -u)" -eq 0 ]; then "$@"; else sudo "$@"; fi
}

echo "Installing ${missing[*]}" >&2
as_root apt-get update -qq || true # one broken source need not stop the rest
if ! as_root env DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends "${missing[@]}" >/dev/null; then
    echo "Could not install them. With a network, and as root, run: apt-get install ${missing[*]}" >&2
    exit 1
fi

# The package starts a system-wide broker, which nobody asked for: the demo and the tests run their own.
if [[ " ${missing[*]} " == *" mosquitto "* && -d /run/systemd/system ]]; then
    as_root systemctl disable --quiet --now mosquitto || true
    echo "Mosquitto's own service is left off. To use it: systemctl enable --now mosquitto" >&2
fi
