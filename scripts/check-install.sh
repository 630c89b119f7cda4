#!/usr/bin/env bash
# Installs Systolab into a clean environment outside the checkout, in a path with spaces, and runs a
# convolution on Icarus with it. The arguments go to pip: a wheel, an sdist or a git URL, and any
# versions to hold. PYTHON chooses the interpreter.
set -euo pipefail

checkout=$(cd "$(dirname "$0")/.." && pwd)
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
place="$scratch/a path with spaces"

"${PYTHON:-python3}" -m venv "$place/venv"
"$place/venv/bin/python" -m pip install --quiet "$@"

cd "$place"
export XDG_CACHE_HOME="$place/cache" PATH="$PATH:$checkout/.venv/bin"
venv/bin/systolab run conv2d:in=9x9x5,out=7,kernel=3x3 --dim 4 --on icarus --out out
grep -q '"status": "pass"' out/result.json
test -s out/report.html
