#!/bin/sh
# Runs the demo as users would: by `make demo`, from a wheel, and from an install of the last commit through git.
set -eu
checkout=$PWD
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

make demo >/dev/null
.venv/bin/python -m build --outdir "$scratch/dist" . >/dev/null

cd "$scratch"
python3 -m venv user
for package in dist/*.whl "git+file://$checkout"; do
    user/bin/pip install --quiet --no-compile --constraint "$checkout/requirements/demo.txt" "$package"
    user/bin/capgate demo >/dev/null
    user/bin/pip uninstall --quiet --yes capgate
    echo "The demo passes from $package"
done
