#!/bin/bash
# Installs the last commit from a wheel, the sdist and a git URL, and runs the demo away from the checkout.
set -euo pipefail
project=$(cd "$(dirname "$0")/.." && pwd)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"
git clone -q "$project" clone
python -m build --outdir dist clone >build.log 2>&1 || { cat build.log && exit 1; }
rm -rf clone

for source in dist/*-cp313-abi3-*.whl dist/*.tar.gz "git+file://$project"; do
    echo "== $source"
    python -m venv --clear environment
    environment/bin/pip install -q --no-cache-dir "$source"
    environment/bin/edgesv demo | tail -n 1
done
