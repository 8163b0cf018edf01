#!/usr/bin/env bash
# Runs one fuzz target from its seeds: a fixed sequence of inputs or, with SECONDS, a new search that goes on
# from CORPUS/NAME and adds to it.
# Usage: run.sh DIRECTORY NAME [SECONDS CORPUS]
set -euo pipefail
directory=$1 name=$2 seconds=${3:-} corpus=${4:-}

# The longest input, and how many the short form tries.
case $name in
config) max_bytes=2048 runs=10000 ;;
gguf) max_bytes=16384 runs=8000 ;;
input) max_bytes=1024 runs=20000 ;;
manual) max_bytes=2048 runs=4000 ;;
pattern) max_bytes=256 runs=6000 ;;
request) max_bytes=2048 runs=20000 ;;
safetensors) max_bytes=1024 runs=20000 ;;
schema) max_bytes=1536 runs=6000 ;;
template) max_bytes=1024 runs=20000 ;;
tokenizer) max_bytes=256 runs=10000 ;;
*)
    echo "There is no fuzz target $name" >&2
    exit 2
    ;;
esac

if [ -n "$seconds" ]; then
    mkdir -p "$corpus/$name"
    plan=(-max_total_time="$seconds" "$corpus/$name" "$directory/seeds/$name")
else
    # A list, since a directory's order differs between machines; and no corpus that an earlier run has grown.
    # Compared values are not used, as some are addresses.
    seeds=("$directory/seeds/$name"/*)
    plan=(-seed=1 -runs="$runs" -reload=0 -use_cmp=0 -seed_inputs="$(IFS=, && echo "${seeds[*]}")")
fi

log=$directory/$name.log
TIMEFORMAT='cpu: %0U %0S'
if ! { time UBSAN_OPTIONS=print_stacktrace=1 ASAN_OPTIONS=quarantine_size_mb=32 "$directory/fuzz_$name" \
    -max_len=$max_bytes -timeout=120 -malloc_limit_mb=64 -dict="$directory/seeds/$name.dict" \
    -artifact_prefix="$directory/$name-" "${plan[@]}"; } >"$log" 2>&1; then
    grep -vE '^#[0-9]+\s|NEW_FUNC|# Uses:' "$log" | tail -n 80 | cut -c -300
    echo "fuzz_$name failed. To repeat it, run $directory/fuzz_$name on the file that is named above."
    exit 1
fi
awk -v name="$name" '$2 == "DONE" { runs = substr($1, 2); edges = $4; features = $6 }
    $1 == "cpu:" { printf "%-12s %9d inputs, %5d edges, %6d features, %4d s of CPU\n", name, runs, edges, features, $2 + $3 }' "$log"
