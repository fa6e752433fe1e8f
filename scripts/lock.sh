#!/bin/sh
# Pins requirements/*.txt. Versions that are pinned already stay, unless you pass --upgrade.
set -eu
pin="uv pip compile --quiet --universal --python-version 3.11 --no-header --no-annotate $*"
$pin pyproject.toml --all-extras --group dev --output-file requirements/dev.txt
$pin pyproject.toml --constraint requirements/dev.txt --output-file requirements/demo.txt
for wanted in $(find requirements -name '*.in'); do
    $pin "$wanted" --output-file "${wanted%.in}.txt"
done
for wanted in benchmarks/*/requirements.in; do
    $pin pyproject.toml "$wanted" --constraint requirements/dev.txt --output-file "${wanted%.in}.txt"
done
