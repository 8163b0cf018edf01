#!/usr/bin/env bash
# The life of the package, from installing to purging, under a real systemd. run.sh starts this as root in its guest.
grep -q 'systemd.run=/mnt/guest.sh' /proc/cmdline || { echo "This is for the guest of: make test-systemd" >&2 && exit 2; }
exec >/dev/ttyS1 2>&1
# shellcheck source=tests/package/checks.sh
source /mnt/checks.sh
trap 'echo "FAILED: line $LINENO: $BASH_COMMAND"' ERR
set -E

config=/etc/slmd/slmd.yaml
models=/var/lib/slmd
drop_in=/run/systemd/system/slmd.service.d/test.conf
login=()

property() {
    systemctl show slmd --value --property "$1"
}

has() {
    [ "$(property "$1")" = "$2" ]
}

# Whether the journal has this text since the step began.
logged() {
    [[ $(journalctl --unit slmd --output cat --after-cursor "$cursor") == *"$1"* ]]
}

# Usage: retained TOPIC JQ_FILTER
retained() {
    mosquitto_sub -h 127.0.0.1 -t "slm/gw1/$1" -C 1 -W 5 | jq --exit-status --raw-output "$2"
}

is_up() {
    has SubState running && retained status '.status == "up"'
}

is_replaced() {
    ! has MainPID "$pid" && is_up
}

# Usage: ask JQ_FILTER [OPTION]...
ask() {
    slmctl ask --json --timeout 120 --temperature 0 "${@:2}" "Why does a pump cavitate?" | jq --exit-status --raw-output "$1"
}

expect_answer() {
    expect_equal "$(ask .usage.completion_tokens --max-tokens 4 "${login[@]}")" 4
}

# Restarts with the shipped configuration plus YAML, and the shipped unit plus SETTINGs.
# Usage: restart_with YAML [SETTING]...
restart_with() {
    printf '%s\n' "$(<"/root/shipped.yaml")" "$1" >"$config"
    mkdir -p "${drop_in%/*}"
    printf '%s\n' '[Service]' "${@:2}" >"$drop_in"
    systemctl daemon-reload
    systemctl restart slmd || return
    pid=$(property MainPID)
}

test_first_answer() {
    dpkg --install /mnt/slmd.deb >/dev/console 2>&1
    cp "$config" /root/shipped.yaml
    expect_equal "$(property UnitFileState) $(property ActiveState)" "enabled inactive"
    busybox httpd -p 127.0.0.1:8080 -h /mnt/hub
    (umask 077 && HF_ENDPOINT=http://127.0.0.1:8080 slmctl pull >/dev/console 2>&1)
    systemctl start slmd
    has SubState running
    passed "after slmctl pull, systemctl start slmd returns with no broker running"
    systemctl start mosquitto
    await is_up
    expect_answer
    passed "it answers once the broker is there"
}

test_sandbox() {
    local status
    status=$(tr -s '\t' ' ' <"/proc/$pid/status")
    [[ $status != *"Uid: 0 "* ]] || fail "it runs as root"
    expect_in "$status" "CapBnd: 0000000000000000"
    expect_in "$status" "Seccomp: 2"
    passed "it runs as user $(stat --format %u "/proc/$pid"), with the" \
        "$(systemd-analyze security --threshold=20 slmd | grep -o 'exposure level.*: [0-9.]*')"
}

test_kill() {
    kill -9 "$pid"
    await is_replaced
    expect_equal "$(property NRestarts)" 1
    expect_answer
    passed "it is back after kill -9"
}

test_reload() {
    echo "generation.max_tokens: 3" >>"$config"
    systemctl reload slmd
    await ask '.usage.completion_tokens == 3'
    echo "memory.limt: 1G" >>"$config"
    expect_equal "$(systemctl reload slmd 2>/dev/null || echo failed)" failed
    await logged "memory.limt: unknown key"
    expect_equal "$(ask .usage.completion_tokens) $(property MainPID)" "3 $pid"
    passed "a reload applies a new default, and a bad file leaves it"
}

test_configuration_error() {
    if restart_with "memory.limt: 1G" 2>/dev/null; then fail "it starts on a bad file"; fi
    await has ActiveState failed
    expect_equal "$(property ExecMainStatus) $(property SubState)" "78 failed"
    passed "a start on a bad file fails for good, with status 78"
    restart_with ""
}

test_rollout() {
    install -m 644 /mnt/other.gguf "$models/new.gguf"
    mv "$models/new.gguf" "$models/model.gguf"
    systemctl reload slmd
    await retained info ".model.sha256 == \"$(sha256sum /mnt/other.gguf | cut -c -64)\""
    await is_up
    expect_answer
    expect_equal "$(property NRestarts)" 0
    passed "a rename and a reload roll out another model"
}

test_truncated_model() {
    rm "$models/model.gguf"
    install -m 644 /mnt/other.gguf "$models/model.gguf"
    restart_with ""
    truncate --size 1000 "$models/model.gguf"
    await logged "the model file"
    await logged "restart counter is at 2"
    ln -sf granite4-350m-q8_0.gguf "$models/model.gguf"
    await is_replaced
    expect_answer
    passed "a truncated model is logged, and the service retries until it is whole"
}

# The old freezer, unlike a signal, can stop the worker and leave the other threads running.
test_watchdog() {
    local freezer=/run/freezer/worker worker
    restart_with "" WatchdogSec=10s
    sleep 25
    expect_equal "$(property MainPID)" "$pid"
    mkdir "${freezer%/*}"
    mount -t cgroup -o freezer freezer "${freezer%/*}"
    mkdir "$freezer"
    worker=$(cd "/proc/$pid/task" && grep -lx worker -- */comm | sort -n | sed -n 1p)
    echo "${worker%/comm}" >"$freezer/tasks"
    echo FROZEN >"$freezer/freezer.state"
    await logged "Watchdog timeout"
    echo THAWED >"$freezer/freezer.state"
    await logged "inference makes no progress"
    await is_replaced
    expect_answer
    passed "the watchdog spares an idle daemon, and restarts one whose worker is stuck"
}

# The YAML asks for more than the cgroup gives. With the page cache empty, the cgroup is charged for all that is read.
test_memory_max() {
    local cgroup=/sys/fs/cgroup/system.slice/slmd.service roomy limit peak
    roomy=$(retained info .kv_pool_tokens)
    limit=$(slmd -c "$config" --check | grep -oP 'smallest limit.* \K[0-9]+(?=MiB)')
    systemctl stop slmd
    sync && echo 3 >/proc/sys/vm/drop_caches
    restart_with "memory.limit: 400MiB" "MemoryMax=${limit}M"
    await is_up
    (($(retained info .kv_pool_tokens) < roomy)) || fail "the KV pool ignores MemoryMax"
    for i in {1..40}; do
        printf '{"prompt": "%s", "padding": "%0200000d"}\n' "$(seq -s ' ' "$i" $((i + 60)))" 0
    done >/root/prompts
    slmctl load --clients 40 --requests 40 --max-tokens 16 --prompts /root/prompts --finals /root/finals >/dev/null
    expect_equal "$(jq --slurp 'map(select(.type == "done")) | length' /root/finals)" 40
    (($(ask .memory.limit_bytes --max-tokens 1) <= limit << 20)) || fail "the YAML's limit wins over MemoryMax"
    peak=$(awk '/^VmHWM/ { print $2 }' "/proc/$pid/status")
    ((peak <= limit << 10)) || fail "the peak of $peak KiB is over the limit"
    expect_equal "$(property MainPID) $(grep '^oom' "$cgroup/memory.events" | cut -d ' ' -f 2 | sort -u)" "$pid 0"
    passed "MemoryMax=${limit}M, the least that the plan allows, holds under 40 large requests:" \
        "peak RSS $((peak >> 10)) MiB, the cgroup's peak $(($(<"$cgroup/memory.peak") >> 20)) MiB"

    if restart_with "" "MemoryMax=$((limit / 2))M" 2>/dev/null; then fail "it starts in half of its plan"; fi
    await logged "smallest limit"
    expect_equal "$(property Result)" exit-code
    passed "with half of that it refuses to start, and names the limit that it needs"
}

test_credential() {
    (umask 077 && echo impeller >/etc/slmd/password)
    mosquitto_passwd -b -c /etc/mosquitto/passwords gw1 impeller
    chown mosquitto /etc/mosquitto/passwords
    printf 'listener 1883 127.0.0.1\npassword_file /etc/mosquitto/passwords\n' >/etc/mosquitto/conf.d/login.conf
    systemctl restart mosquitto
    login=(--username gw1 --password-file /etc/slmd/password)
    restart_with $'mqtt.username: gw1\nmqtt.password_file: password' \
        LoadCredential=password:/etc/slmd/password
    await ask .text --max-tokens 4 "${login[@]}"
    if logged impeller; then fail "the password is in the journal"; fi
    passed "it logs in with a password that only root can read"
}

# dpkg takes the same steps for the same version as for a newer one.
test_upgrade() {
    echo "# before the upgrade" >>"$config"
    dpkg --install /mnt/slmd.deb >/dev/null
    expect_in "$(<"$config")" "before the upgrade"
    await has SubState running
    ! has MainPID "$pid" || fail "the old daemon still runs"
    await ask .text --max-tokens 4 "${login[@]}"
    systemctl disable --quiet --now slmd
    dpkg --install /mnt/slmd.deb >/dev/null
    expect_equal "$(property UnitFileState) $(property ActiveState)" "disabled inactive"
    passed "an upgrade keeps the configuration, restarts a running service and leaves a disabled one"
    systemctl enable --quiet --now slmd
}

test_removal() {
    echo "# before the removal" >>"$config"
    dpkg --remove slmd >/dev/null
    [ ! -e "/proc/$pid" ] || fail "the daemon outlives its package"
    expect_in "$(<"$config")" "before the removal"
    rm -rf /etc/slmd/password "${drop_in%/*}"
    dpkg --purge slmd >/dev/null 2>&1
    expect_equal "$(find /etc /usr /var/lib -name '*slmd*' -o -name '*slmctl*')" "$models"
    [ -s "$models/model.gguf" ] || fail "the model is gone"
    passed "removing stops it and keeps the configuration; purging leaves only the models"
}

read -ra steps </mnt/steps
((${#steps[@]})) || steps=(sandbox kill reload configuration_error rollout truncated_model watchdog memory_max
    credential upgrade removal)
for step in first_answer "${steps[@]}"; do
    cursor=$(journalctl --lines 0 --show-cursor --quiet | sed 's/^-- cursor: //')
    pid=$(property MainPID)
    "test_$step"
done
passed "the last step, on $(systemctl --version | sed -n 1p)"
