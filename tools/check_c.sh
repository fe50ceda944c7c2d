#!/bin/bash
# Builds the C library and its tests on this machine with warnings as errors, and runs them: under the
# sanitizers with GCC, and optimised with Clang. tests/on_boards.py runs them on ARM.
set -euo pipefail
cd "$(dirname "$0")/.."
out=$(mktemp -d)
trap 'rm -rf "$out"' EXIT

check() {
    local name=$1 compiler=$2
    shift 2
    "$compiler" @csrc/compile_flags.txt -Werror "$@" -Icsrc csrc/*.c csrc/kernels/*.c \
        tests/c/{harness,test_*}.c -lm -o "$out/$name"
    "$out/$name" | sed "s/^/$name: /"
}

check sanitizers gcc -O1 -g -fsanitize=address,undefined,float-cast-overflow -fno-sanitize-recover=all &
sanitizers=$!
check clang clang
clang @csrc/compile_flags.txt -Werror --target=aarch64-linux-gnu -fsyntax-only csrc/kernels/neon.c
if [ "$(uname -m)" = x86_64 ]; then
    qemu-x86_64 -cpu Nehalem "$out/clang" plain
fi
wait $sanitizers
