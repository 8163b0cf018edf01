#!/usr/bin/env bash
# Gets a model, starts a broker and slmd on loopback, asks one question, shows the telemetry, and stops both.
# Usage: demo.sh BUILD_DIRECTORY    MODEL is a GGUF file or a name for slmctl pull; PROMPT is the question.
set -euo pipefail

build=$1
prompt=${PROMPT:-A centrifugal pump is vibrating more than usual. Name three likely causes, briefly.}
models=${XDG_CACHE_HOME:-$HOME/.cache}/slmd/models
default_model=qwen3-0.6b
fallback_model=smollm2-360m
PATH=$PATH:/usr/sbin

work=$(mktemp -d)
broker_pid=
daemon_pid=

stop() {
    [ -n "$1" ] || return 0
    kill "$1" 2>/dev/null || true
    wait "$1" 2>/dev/null || true
}

clean_up() {
    trap '' INT TERM HUP PIPE
    stop "$daemon_pid"
    stop "$broker_pid"
    rm -rf "$work"
}
trap clean_up EXIT
trap 'exit 130' INT TERM HUP PIPE

step() {
    printf '\n== %s\n' "$*"
}

fail() {
    printf '%s\n' "$@" >&2
    exit 1
}

# Sets $model. A short name that was pulled before needs no network.
get_model() {
    model=$models/$1-q4_k_m.gguf
    [ -f "$model" ] || model=$("$build/slmctl" pull --retries 2 -- "$1")
}

choose_model() {
    if [ -f "${MODEL:-}" ]; then
        model=$MODEL
    elif [ -n "${MODEL:-}" ]; then
        [[ $MODEL != *.gguf || $MODEL == [!./~]*/*/* ]] || fail "There is no file $MODEL."
        get_model "$MODEL"
    elif ! get_model "$default_model"; then
        echo "The hub did not serve $default_model, so the demo takes $fallback_model instead."
        get_model "$fallback_model"
    fi
}

# Sets $port. Whether a port is free is known only by taking it.
start_broker() {
    for _ in {1..20}; do
        port=$((20000 + RANDOM % 10000))
        printf 'listener %s 127.0.0.1\nallow_anonymous true\n' "$port" >"$work/mosquitto.conf"
        : >"$work/mosquitto.log"
        mosquitto -c "$work/mosquitto.conf" >"$work/mosquitto.log" 2>&1 &
        broker_pid=$!
        while kill -0 "$broker_pid" 2>/dev/null; do
            grep -q ' running$' "$work/mosquitto.log" && return 0
            sleep 0.05
        done
        broker_pid=
    done
    fail "Mosquitto did not start:" "$(cat "$work/mosquitto.log")"
}

# Prints the next message on one of the node's topics, or nothing after $2 seconds.
receive() {
    mosquitto_sub -h 127.0.0.1 -p "$port" -t "slm/demo/$1" -C 1 -W "$2" 2>/dev/null
}

start_daemon() {
    local path
    path=$(realpath -- "$model")
    cat >"$work/slmd.yaml" <<YAML
node: demo
model:
  path: '${path//\'/\'\'}'
mqtt:
  broker: tcp://127.0.0.1:$port
telemetry:
  interval: 1s
YAML
    "$build/slmd" -c "$work/slmd.yaml" >"$work/slmd.log" 2>&1 &
    daemon_pid=$!
    until [[ $(receive status 1) == *'"up"'* ]]; do
        kill -0 "$daemon_pid" 2>/dev/null || fail "slmd did not start:" "$(cat "$work/slmd.log")"
        sleep 0.1
    done
    cat "$work/slmd.log"
}

step "Getting the model"
choose_model || fail "" "The demo has no model. Connect to the network and try again, or fetch a model elsewhere with" \
    "'slmctl pull', copy it here, and run: make demo MODEL=/path/to/model.gguf"
echo "$model"

step "Starting Mosquitto and slmd"
start_broker
start_daemon

step "$prompt"
"$build/slmctl" ask --broker "tcp://127.0.0.1:$port" --node demo --stats -- "$prompt"

step "Telemetry, from slm/demo/telemetry"
receive telemetry 30 | sed 's/^{/  /; s/}$//; s/, *"/\n  "/g'
