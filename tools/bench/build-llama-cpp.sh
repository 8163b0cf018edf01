#!/usr/bin/env bash
# Builds the llama.cpp that `make bench` compares with, from the source that `make downloads` unpacked, and prints the
# directory of its programs. "native" is for this processor; "avx2" goes no further than AVX2.
# Usage: build-llama-cpp.sh native|avx2    JOBS is the number of compilers to run at once.
set -euo pipefail

unpacked=${SLMD_TEST_CACHE:-$HOME/.cache/slmd/tests}/llama.cpp
cache=${SLMD_BENCH_CACHE:-$HOME/.cache/slmd/bench}/llama.cpp
source=$cache/source

# A copy has today's dates, where the archive's may lie in the future. Its .git file points at nothing.
copy_source() {
    if [ ! -d "$unpacked" ]; then
        echo "llama.cpp's source is not in $unpacked; run make downloads." >&2
        exit 1
    fi
    rm -rf "$source.part"
    cp -r "$unpacked" "$source.part"
    rm -f "$source.part/.git"
    mv "$source.part" "$source"
}

configure() {
    local directory=$1
    shift
    [ -f "$directory/build.ninja" ] ||
        cmake -S "$source" -B "$directory" -G Ninja --log-level=ERROR -DCMAKE_BUILD_TYPE=Release \
            -DBUILD_SHARED_LIBS=ON -DCMAKE_BUILD_RPATH_USE_ORIGIN=ON -DGGML_CCACHE=OFF -DLLAMA_OPENSSL=OFF \
            -DLLAMA_USE_PREBUILT_UI=OFF -DLLAMA_BUILD_TESTS=OFF -DLLAMA_BUILD_EXAMPLES=OFF "$@" >&2
}

build() {
    local directory=$1
    shift
    cmake --build "$directory" --parallel "${JOBS:-$(nproc)}" --target "$@" >&2
}

build_native() {
    configure "$cache/native" -DGGML_NATIVE=ON
    build "$cache/native" llama-bench llama-quantize llama-tokenize
    build "$cache/native" llama-server
}

# Only the CPU back end's library is compiled for an instruction set, so the rest is taken from the native build.
build_avx2() {
    configure "$cache/avx2" -DGGML_NATIVE=OFF -DGGML_{SSE42,AVX,AVX2,BMI2,FMA,F16C}=ON
    build "$cache/avx2" ggml-cpu
    find "$cache/native/bin" -mindepth 1 ! -name 'libggml-cpu*' -exec cp -a -t "$cache/avx2/bin" {} +
}

flavour=${1:-}
if [ "$flavour" != native ] && [ "$flavour" != avx2 ]; then
    echo "Usage: $0 native|avx2" >&2
    exit 2
fi
grep -qwE 'avx512f|avx_vnni' /proc/cpuinfo || flavour=native

mkdir -p "$cache"
exec 9<"$cache"
flock 9 # other checkouts share the cache

[ -d "$source" ] || copy_source
[ -x "$cache/native/bin/llama-server" ] || build_native
[ "$flavour" = native ] || build_avx2
echo "$cache/$flavour/bin"
