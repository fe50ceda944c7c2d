#!/bin/bash
# Fuzzes the readers of models, exports and layer lists with libFuzzer, under ASan and UBSan: docs/checks.md.
# tools/fuzz.sh c|python [SECONDS] takes that long for each run. A finding is left in the working folder as crash-*,
# timeout-* or oom-*; give that in place of SECONDS to run it again.
set -euo pipefail
root=$(realpath "$(dirname "$0")/..")
out=$(mktemp -d)
trap 'rm -rf "$out"' EXIT
export PYTHONPATH=$out/site:$root/tests:$root/tools

# With its loops unrolled the core would take minutes to compile, and with each comparison traced, to run.
compile=(clang -std=c11 -O1 -gline-tables-only -fPIC -I"$root/csrc" -w '-D_Pragma(x)=' -fno-sanitize-recover=all
    -fsanitize=address,undefined,float-cast-overflow,fuzzer-no-link -fno-sanitize-coverage=trace-cmp,stack-depth)
(cd "$out" && "${compile[@]}" -c "$root"/csrc/{,kernels/}*.c && ar rc core.a ./*.o)
flags=(-max_len=160 -len_control=0 -timeout=60 -rss_limit_mb=2048 -entropic_scale_per_exec_time=1 -print_funcs=0)
if [ -f "${2:-}" ]; then flags+=("$2"); else flags+=(-max_total_time="${2:-180}"); fi

case ${1:-} in
c)
    python "$root/tests/fuzzing.py" "$out"
    "${compile[@]}" -fsanitize=fuzzer -DLIBFUZZER "$root/tests/c/fuzz_files.c" "$out/core.a" -lm -o "$out/fuzz"
    for export in default prompted format1; do
        FUZZ_EXPORT=$out/$export FUZZ_SPEECH=$out/speech "$out/fuzz" "${flags[@]}"
    done
    ;;
python)
    (cd "$root" && git ls-files -z | xargs -0 cp --parents -t "$out")
    EDGESV_LIBRARY=$out/core.a pip install -q --no-deps -t "$out/site" "$out"
    runtime=$(python -c 'import atheris; print(atheris.path())')/asan_with_fuzzer.so
    LD_PRELOAD=$runtime ASAN_OPTIONS=detect_leaks=0 python -Pc '
import atheris, runpy
with atheris.instrument_imports(include=["edgesv"]): runpy.run_module("fuzzing", run_name="__main__")
' "$out" "${flags[@]}"
    ;;
*) echo "usage: $0 c|python [SECONDS]" >&2 && exit 2 ;;
esac
