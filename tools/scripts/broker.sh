# shellcheck shell=bash
# For scripts that need a Mosquitto of their own on loopback.
broker_pid=

# Ends a child, if the id is not empty.
stop() {
    [ -n "$1" ] || return 0
    kill "$1" 2>/dev/null || true
    wait "$1" 2>/dev/null || true
}

# Sets $port and $broker_pid, and logs to DIRECTORY/mosquitto.log. Whether a port is free is known only by taking it.
# Usage: start_broker DIRECTORY
start_broker() {
    for _ in {1..20}; do
        port=$((20000 + RANDOM % 10000))
        printf 'listener %s 127.0.0.1\nallow_anonymous true\n' "$port" >"$1/mosquitto.conf"
        : >"$1/mosquitto.log"
        mosquitto -c "$1/mosquitto.conf" >"$1/mosquitto.log" 2>&1 &
        broker_pid=$!
        while kill -0 "$broker_pid" 2>/dev/null; do
            grep -q ' running$' "$1/mosquitto.log" && return 0
            sleep 0.05
        done
        broker_pid=
    done
    return 1
}
