#!/bin/bash
# Checks the NEON kernels against the NumPy reference, in Debian's own ARM Python under QEMU.
# usage: tools/check_neon.sh arm64|armhf    (on Debian 12, with setuptools and cffi in `python`)
set -euo pipefail
cd "$(dirname "$0")/.."
case $1 in
    arm64) target=aarch64-linux-gnu emulator=(qemu-aarch64 -cpu cortex-a53) ;;
    armhf) target=arm-linux-gnueabihf emulator=(qemu-arm -cpu cortex-a7) ;;
    *) echo "usage: $0 arm64|armhf" >&2 && exit 2 ;;
esac
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
root=$work/root libraries=$work/root/usr/lib/$target

# A private apt state, so that the host's own package lists and architectures stay as they are.
mkdir -p "$root" "$work"/{lists,archives}/partial
touch "$work/status"
apt=(apt-get -qq -o "APT::Architecture=$1" -o "APT::Architectures=$1" -o APT::Sandbox::User=root -o Debug::NoLocking=1
    -o "Dir::Cache=$work" -o "Dir::State::Lists=$work/lists" -o "Dir::State::status=$work/status")
"${apt[@]}" update
"${apt[@]}" install -y --download-only --no-install-recommends libpython3-dev python3-{cffi,numpy,pytest,soundfile}
find "$work/archives" -name '*.deb' -exec dpkg-deb -x {} "$root" \;
ln -s libsndfile.so.1 "$libraries/libsndfile.so"

mkdir "$work/project"
cp -r csrc edgesv tests tools setup.py pyproject.toml README.md "$work/project"
cd "$work/project"
rm -f edgesv/*.so
CC=$target-gcc LDSHARED="$target-gcc -shared" CFLAGS="-I$root/usr/include/python3.11 -idirafter $root/usr/include" \
    python setup.py -q build_ext --inplace

arm_python() {
    "${emulator[@]}" -L "$root" -E "LD_LIBRARY_PATH=$libraries/blas:$libraries/lapack" "$root/usr/bin/python3.11" "$@"
}
arm_python -c 'from edgesv.core import BEST_KERNEL; assert BEST_KERNEL == "neon", BEST_KERNEL'
arm_python -m pytest -q -k 'neon and not blocks' tests/test_{frontend,gaussians,fmaplr,svm}.py
arm_python -m edgesv demo
