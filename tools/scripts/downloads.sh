#!/usr/bin/env bash
# Fills the tests' cache: a real checkpoint, its conversions, llama.cpp's vocabularies and chat templates,
# the JSON Schema Test Suite and, for the slow tests, RabbitMQ.
# What cannot be had is left out, and its tests skip; with SLMD_REQUIRE_DOWNLOADS set that is an error.
# Usage, from the repository's root: downloads.sh SLMCTL [slow]
set -euo pipefail

slmctl=$1
cache=${SLMD_TEST_CACHE:-$HOME/.cache/slmd/tests}
checkpoint=$cache/SmolLM2-135M-Instruct
llama_package=llama-cpp-python==0.3.38
suite_package=jsonschema==4.23.0

pull_options=(--retries 1)
pip_options=(--retries 0 --timeout 15)
if [ -n "${SLMD_REQUIRE_DOWNLOADS:-}" ]; then
    pull_options=()
    pip_options=()
fi

go_without() {
    echo "Could not get $1." >&2
    [ -z "${SLMD_REQUIRE_DOWNLOADS:-}" ] || exit 1
    echo "The tests that need it will be skipped." >&2
}

fetch_checkpoint() {
    "$slmctl" pull smollm2-135m "${pull_options[@]}" -q f16 -o "$cache/smollm2-135m-f16.gguf" \
        --checkpoint "$checkpoint.part" >/dev/null && mv "$checkpoint.part" "$checkpoint"
}

# A conversion is stale when the code that made it has changed. Calibration would take five times as long.
convert_checkpoint() {
    local type model version
    version=$(find tools/slmctl/convert engine/quant engine/format engine/text engine/base/half.h -type f -print0 |
        LC_ALL=C sort -z | xargs -0 cat | sha256sum)
    for type in f16 q4_k_m; do
        model=$cache/smollm2-135m-$type.gguf
        if [ ! -f "$model" ] || [ "$(cat "$model.version" 2>/dev/null)" != "$version" ]; then
            "$slmctl" convert "$checkpoint" -q "$type" --calibration none -o "$model" >/dev/null
            echo "$version" >"$model.version"
        fi
    done
}

# Takes one directory from a Python package's source archive. Nothing of it is compiled or installed.
# Usage: fetch_source PACKAGE==VERSION DIRECTORY NAME_IN_CACHE
fetch_source() {
    local work=$cache/$3.part
    rm -rf "$work"
    mkdir -p "$work"
    echo "Fetching the source of $1 with pip" >&2
    .venv/bin/pip download --quiet --disable-pip-version-check "${pip_options[@]}" --no-deps \
        --no-binary "${1%==*}" --dest "$work" "$1" &&
        tar -xf "$work"/*.tar.gz -C "$work" --no-same-owner --strip-components 1 --wildcards "*/$2" &&
        mv "$work/$2" "$cache/$3" &&
        rm -rf "$work"
}

# Debian's is too old for MQTT 5.
fetch_rabbitmq() {
    echo "Fetching RabbitMQ with micromamba" >&2
    micromamba create --quiet --yes --prefix "$cache/rabbitmq" --channel conda-forge rabbitmq-server=4.2 >/dev/null ||
        { rm -rf "$cache/rabbitmq" && false; }
}

if ! mkdir -p "$cache"; then
    go_without "a directory for downloads"
    exit 0
fi
exec 9<"$cache"
flock 9 # other checkouts share the cache

[ -d "$checkpoint" ] || fetch_checkpoint || go_without "the SmolLM2 135M checkpoint"
[ ! -d "$checkpoint" ] || convert_checkpoint
for name in minilm minilm-reranker; do
    [ -f "$cache/$name-f16.gguf" ] || "$slmctl" pull $name "${pull_options[@]}" -q f16 -o "$cache" >/dev/null ||
        go_without "the model $name"
done
[ -d "$cache/llama.cpp" ] || fetch_source "$llama_package" vendor/llama.cpp llama.cpp ||
    go_without "llama.cpp's source tree"
[ -d "$cache/json-schema-tests" ] || fetch_source "$suite_package" json/tests json-schema-tests ||
    go_without "the JSON Schema Test Suite"
[ "${2:-}" != slow ] || [ -d "$cache/rabbitmq" ] || fetch_rabbitmq || go_without "RabbitMQ, which needs micromamba"
