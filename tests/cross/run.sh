#!/usr/bin/env bash
# Runs what `make test-cross` built: the release programs on emulated processors, where each must choose the right
# level and answer rightly, and then the kernel and golden tests under qemu and with SIMDe.
# Usage, from the repository's root: run.sh BUILD_DIRECTORY ARM64_ROOT TEST...
set -euo pipefail

build=$(realpath "$1")
arm64_root=$2
shift 2
model=${SLMD_TEST_CACHE:-$HOME/.cache/slmd/tests}/smollm2-135m-q4_k_m.gguf
launchers=$build/launchers
zen1=EPYC,check=off    # takes its own tiles at level avx2
newest_arm=max,sve=off # the only one of qemu 7's cores with i8mm
unset SLMD_CPU

# Writes $launchers/CPU/PROGRAM, a script that starts PROGRAM on that processor. Usage: launcher CPU PROGRAM
launcher() {
    local cpu=$1 script=$launchers/$1/$2 command=(qemu-x86_64 -cpu "$1" "$build/$2")
    if [[ $cpu == cortex-* || $cpu == "$newest_arm" ]]; then
        command=(qemu-aarch64 -cpu "$cpu" -L /usr/aarch64-linux-gnu -E
            "LD_LIBRARY_PATH=/usr/aarch64-linux-gnu/lib:$arm64_root/usr/lib/aarch64-linux-gnu:$arm64_root/lib/aarch64-linux-gnu"
            "$build/arm64/$2")
    fi
    mkdir -p "$(dirname "$script")"
    printf '#!/usr/bin/env bash\nSLMD_TEST_LAUNCHERS=%q exec %s"$@"\n' "$launchers/$cpu" \
        "$(printf '%q ' "${command[@]}")" >"$script"
    chmod +x "$script"
}

expect() {
    [[ $2 != *"$3"* ]] || return 0
    printf '%s: expected %s in: %s\n' "$1" "$3" "$2" >&2
    exit 1
}

# Usage: check_processor CPU LEVEL
check_processor() {
    local cpu=$1 level=$2 slmctl=$launchers/$1/slmctl
    launcher "$cpu" slmctl
    launcher "$cpu" slmd
    expect "$cpu" "$("$slmctl" bench -m "$model" -p 0 -n 0 --json)" "\"cpu\": \"$level\""
    expect "$cpu" "$("$slmctl" run -m "$model" --raw --temperature 0 -n 3 "one, two, three,")" " four, five"
    expect "$cpu" "$("$launchers/$cpu/slmd" -c "$launchers/slmd.yaml" --check)" weights
    echo "$cpu: level $level, right answer"
}

rm -rf "$launchers"
mkdir -p "$launchers"
ln -s "$(realpath "$model")" "$launchers/model.gguf"
echo "model: {path: model.gguf}" >"$launchers/slmd.yaml"

check_processor qemu64 scalar   # no SSSE3
check_processor core2duo sse    # no SSE4.1
check_processor Nehalem sse     # no AVX
check_processor cortex-a72 neon # Raspberry Pi 4
check_processor cortex-a76 dotprod
check_processor "$newest_arm" i8mm
check_processor "$zen1" avx2

# Each test walks all the levels of its processor.
launcher "$zen1" tests/kernels/test_matmul
programs=("$launchers/$zen1/tests/kernels/test_matmul")
for test in "$@"; do
    launcher "$newest_arm" "$test"
    programs=("$launchers/$newest_arm/$test" "$build/simde/$test" "${programs[@]}") # the long golden ones first
done
export TEST_JOBS=${TEST_JOBS:-$(nproc)} # none of these waits
export TEST_TIMEOUT=${TEST_TIMEOUT:-1800} # under qemu, the golden test alone computes for minutes
OMP_NUM_THREADS=1 OMP_THREAD_LIMIT=1 tools/scripts/run-tests.sh "${programs[@]}"
