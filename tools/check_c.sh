#!/bin/bash
# Builds the C library and its tests with warnings as errors, and runs them: under the sanitizers with
# GCC, natively with Clang, and on both NEON builds under QEMU. .ci/run lists the packages.
set -euo pipefail
cd "$(dirname "$0")/.."
out=$(mktemp -d)
trap 'rm -rf "$out"' EXIT

build() {
    echo "== $*"
    "$@" -std=c11 -ffp-contract=fast -Wall -Wextra -Wpedantic -Wshadow -Wconversion -Wvla -Werror \
        -Icsrc csrc/*.c csrc/kernels/*.c tests/c/test_core.c -lm -o "$out/test"
}

build gcc -O1 -g -fsanitize=address,undefined,float-cast-overflow -fno-sanitize-recover=all
"$out/test"
build clang -O3
"$out/test"
build gcc -O3
"$out/test"
if [ "$(uname -m)" = x86_64 ]; then
    qemu-x86_64 -cpu Nehalem "$out/test" plain
fi
build aarch64-linux-gnu-gcc -O3 -static
qemu-aarch64 -cpu cortex-a53 "$out/test" neon
build arm-linux-gnueabihf-gcc -O3 -static
qemu-arm -cpu cortex-a7 "$out/test" neon
qemu-arm -cpu cortex-a7,neon=off "$out/test" plain

echo "== the library needs no allocator or I/O, and has no mutable globals"
gcc -std=c11 -O3 -fno-pie -nostdlib -r csrc/*.c csrc/kernels/*.c -o "$out/core.o"
if nm "$out/core.o" | grep -E ' [BbCDd] | U .*(alloc|free|print|put|open|write)'; then exit 1; fi
