#!/usr/bin/env bash
# Gets a model, starts a broker and slmd on loopback, asks one question, shows the telemetry, and stops both.
# Usage: demo.sh BUILD_DIRECTORY    MODEL is a GGUF file or a name for slmctl pull; PROMPT is the question.
set -euo pipefail

build=$1
prompt=${PROMPT:-A centrifugal pump is vibrating more than usual. Name three likely causes, briefly.}
models=${XDG_CACHE_HOME:-$HOME/.cache}/slmd/models
default_model=granite4-350m
fallback_model=smollm2-360m
PATH=$PATH:/usr/sbin

# shellcheck source=tools/scripts/broker.sh
source "$(dirname "$0")/broker.sh"

work=$(mktemp -d)
daemon_pid=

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

# Sets $model. A short name that was pulled before needs no network. An installed service is left alone.
get_model() {
    for model in "$models/$1"-q*.gguf; do
        [ -f "$model" ] && return
    done
    model=$(SLMD_STATE_DIR='' "$build/slmctl" pull --retries 2 -- "$1")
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
state:
  directory: none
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
start_broker "$work" || fail "Mosquitto did not start:" "$(cat "$work/mosquitto.log")"
start_daemon

step "$prompt"
"$build/slmctl" ask --broker "tcp://127.0.0.1:$port" --node demo --stats -- "$prompt"

step "Telemetry, from slm/demo/telemetry"
receive telemetry 30 | sed 's/^{/  /; s/}$//; s/, *"/\n  "/g'
