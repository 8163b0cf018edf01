#!/usr/bin/env bash
# Tests both packages, and `make install` from a clone, in a temporary directory: nothing is installed on this machine.
# What needs dpkg's database or systemd is in tests/systemd/.
# Usage, from the repository's root: run.sh AMD64_DEB ARM64_DEB ARM64_ROOT AMD64_BUILD_DIRECTORY
# shellcheck source=tests/package/checks.sh
source tests/package/checks.sh

amd64_deb=$1 arm64_deb=$2 arm64_root=$3 build=$4
work=$(mktemp -d)
PATH=$PATH:/usr/sbin
question=(--temperature 1 --seed 7 --max-tokens 8 "Why does a pump cavitate?")
# shellcheck source=tools/scripts/broker.sh
source tools/scripts/broker.sh

daemon_pid=
trap 'stop "$daemon_pid"; stop "$broker_pid"; rm -rf "$work"' EXIT
trap 'exit 130' INT TERM HUP

check_contents() {
    local deb=$1 root=$2
    dpkg-deb --extract "$deb" "$root"
    expect_equal "$(dpkg-deb --info "$deb" conffiles)" /etc/slmd/slmd.yaml
    expect_in "$(dependencies "$deb")" libpaho-mqtt
    expect_equal "$(ls "$root/usr/share/doc/slmd/examples/")" "$(ls conf/examples)"
    lintian --fail-on error,warning --allow-root "$deb"
    passed "${deb##*/} is clean under lintian"
}

check_unit() {
    local unit=$work/slmd.service
    sed "s|=/usr/bin/slmd |=$1/usr/bin/slmd |" "$(find "$1" -name slmd.service -path '*/system/*')" >"$unit"
    expect_equal "$(systemd-analyze verify --man=no "$unit" 2>&1 | grep slmd)" "" # it exits 0 on a misspelt key
    systemd-analyze security --offline=true --threshold=20 "$unit" >"$work/exposure" || fail "$(<"$work/exposure")"
    passed "$(grep -o 'exposure level.*: [0-9.]*' "$work/exposure")"
}

# Starts the daemon away from the checkout, on the installed configuration with our model and broker.
# Its answer must be the one that the model gives without a daemon.
# Usage: check_serving NODE CONFIGURATION COMMAND...
check_serving() {
    local node=$1
    sed -e "s|/var/lib/slmd/|$work/|" -e "s|:1883|:$port|" -e "s|^# node: gw1|node: $node|" "$2" >"$work/$node.yaml"
    env --chdir / XDG_STATE_HOME="$work" "${@:3}" -c "$work/$node.yaml" &
    daemon_pid=$!
    await is_up "$node"
    expect_equal "$("$slmctl" ask --broker "tcp://127.0.0.1:$port" --node "$node" "${question[@]}")" "$answer"
    kill "$daemon_pid"
    wait "$daemon_pid"
    daemon_pid=
    passed "$node answers"
}

is_up() {
    [[ $(mosquitto_sub -h 127.0.0.1 -p "$port" -t "slm/$1/status" -C 1 -W 1) == *'"up"'* ]]
}

# The clone compiles everything but the kernels, which take longest, if the package's are of the same source.
install_clone() {
    git -c advice.detachedHead=false clone --quiet --depth 1 "file://$PWD" "$work/clone"
    if git diff --quiet HEAD -- engine; then
        mkdir -p "$work/clone/build/obj/engine"
        cp -r "$build/obj/engine/kernels" "$work/clone/build/obj/engine"
    fi
    env -u MAKEFLAGS make --silent --directory "$work/clone" --jobs "$(nproc)" CFLAGS=-O0 install \
        PREFIX="$1" SYSCONFDIR="$1/etc"
    rm -rf "$work/clone"
}

check_contents "$amd64_deb" "$work/amd64"
check_contents "$arm64_deb" "$work/arm64"
expect_equal "$(dependencies "$arm64_deb")" "$(dependencies "$amd64_deb")"
check_unit "$work/amd64"
tests/package/reference.sh "$work/amd64/usr"

slmctl=$work/amd64/usr/bin/slmctl
"$slmctl" convert tests/fixtures/qwen3 -q f32 -o "$work/model.gguf" >/dev/null 2>&1
answer=$("$slmctl" run -m "$work/model.gguf" "${question[@]}")
[ -n "$answer" ] || fail "the tiny model says nothing"
start_broker "$work" || fail "Mosquitto did not start: $(<"$work/mosquitto.log")"

check_serving amd64 "$work/amd64/etc/slmd/slmd.yaml" "$work/amd64/usr/bin/slmd"

# With Debian's own C library for arm64, not the cross compiler's.
libraries=$(printf "$arm64_root/%s/aarch64-linux-gnu:" runtime/lib runtime/usr/lib lib usr/lib)
check_serving arm64 "$work/arm64/etc/slmd/slmd.yaml" qemu-aarch64 -cpu cortex-a72 \
    "$(find "$arm64_root/runtime" -type f -name 'ld-linux-aarch64.so.1')" --library-path "${libraries%:}" \
    "$work/arm64/usr/bin/slmd"

install_clone "$work/local"
check_serving clone "$work/local/etc/slmd/slmd.yaml" "$work/local/bin/slmd"
