#!/usr/bin/env bash
# Installs the Debian or Ubuntu packages that a job needs and this machine lacks, through sudo or su if not root.
# Usage: packages.sh build|demo|test|cross|fuzz|deb|deb-cross|package|systemd|lint|bench|bench-quick|bench-arm|ci|all
# or, to list what tests link with: packages.sh libraries
set -euo pipefail

# Of a|b either will do, and a is the one to install.
libraries=(libjansson-dev libpcre2-dev libutf8proc-dev libyaml-dev libpaho-mqtt-dev libssl-dev
    libprotobuf-c-dev libsqlite3-dev libcsv-dev libgumbo-dev libncurses-dev 'libcurl4-openssl-dev|libcurl4-gnutls-dev')
build=(make gcc libc6-dev lowdown pkg-config libpoppler-glib-dev protobuf-c-compiler "${libraries[@]}")
demo=("${build[@]}" ca-certificates mosquitto mosquitto-clients)
test=("${demo[@]}" libcmocka-dev libfaketime nats-server prometheus openssl python3-venv python3-jsonschema python3-yaml tmux)
cross=("${build[@]}" libcmocka-dev libsimde-dev gcc-aarch64-linux-gnu libc6-dev-arm64-cross qemu-user python3)
deb=("${build[@]}" debhelper)
deb_cross=("${deb[@]}" gcc-aarch64-linux-gnu libc6-dev-arm64-cross)
package=("${deb_cross[@]}" qemu-user mosquitto mosquitto-clients git man-db lintian systemd zsh)
systemd=("${deb[@]}" mmdebstrap e2fsprogs qemu-system-x86)
bench=("${test[@]}" g++ cmake ninja-build)
bench_arm=("${cross[@]}" python3-venv g++-aarch64-linux-gnu clang-22 llvm-22)
fuzz=("${build[@]}" libcmocka-dev clang python3)
grep -qs jammy /etc/os-release || fuzz+=(libclang-rt-dev) # Ubuntu 22.04's clang brings it along
lint=("${fuzz[@]}" clang-format clang-tidy libsimde-dev libomp-dev shellcheck python3-venv)
ci=("${test[@]}" "${lint[@]}" systemd) # for systemd-analyze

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
bench-quick) wanted=("${build[@]}" ca-certificates python3) ;;
bench-arm) wanted=("${bench_arm[@]}") ;;
lint) wanted=("${lint[@]}") ;;
ci) wanted=("${ci[@]}") ;;
all) wanted=("${ci[@]}" "${cross[@]}" "${fuzz[@]}" "${package[@]}") ;;
libraries)
    printf '%s\n' "${libraries[@]%%|*}" libcmocka-dev
    exit 0
    ;;
*)
    echo "Usage: $0 build|demo|test|cross|fuzz|deb|deb-cross|package|systemd|lint|bench|bench-quick|bench-arm|ci|all|libraries" >&2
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
    grep -qxE "installed (${choices//+/\\+})" <<<"$installed" || missing+=("${choices%%|*}")
done
[ ${#missing[@]} -gt 0 ] || exit 0

# Runs a shell command. Debian has no sudo where root was given a password.
as_root() {
    if [ "$(id -u)" -eq 0 ]; then
        sh -c "$1"
    elif command -v sudo >/dev/null; then
        sudo sh -c "$1"
    else
        echo "This needs root's password." >&2
        su --login --command "$1"
    fi
}

# One broken source need not stop the rest, so the update may fail.
install="apt-get update -qq; DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends ${missing[*]}"
# These packages start a system-wide server, which nobody asked for: the demo and the tests run their own.
for service in mosquitto nats-server prometheus; do
    if [[ " ${missing[*]} " == *" $service "* && -d /run/systemd/system ]]; then
        install+=" && { systemctl disable --quiet --now $service || true; }"
        echo "The service $service will be left off. To use it: systemctl enable --now $service" >&2
    fi
done

echo "Installing ${missing[*]}" >&2
if ! as_root "$install" >/dev/null; then
    echo "Could not install them. With a network, and as root, run: apt-get install ${missing[*]}" >&2
    exit 1
fi
