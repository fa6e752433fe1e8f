#!/bin/sh
# Runs the demo as users would: by `make demo` with only the machine's Python and pip, and from a wheel.
set -eu
checkout=$PWD
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

# The wheel is built from the source distribution of the last commit, so it lacks any file that either one lacks.
git clone --quiet . "$scratch/source"
cd "$scratch"

make --directory source demo PYTHON=python3 UV= >/dev/null
echo "The demo passes by make demo"

if [ -n "${UV:-}" ]; then
    "$UV" build --quiet --python "$checkout/.venv" --out-dir dist source
    "$UV" venv --quiet --python "$checkout/.venv" user
    "$UV" pip install --quiet --python user --constraint source/requirements/demo.txt dist/*.whl
else
    "$checkout/.venv/bin/python" -m build --outdir dist source >/dev/null
    python3 -m venv user
    user/bin/pip install --quiet --no-compile --constraint source/requirements/demo.txt dist/*.whl
fi
user/bin/capgate demo >/dev/null
echo "The demo passes from" dist/*.whl
