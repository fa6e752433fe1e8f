#!/bin/sh
# Fails if authz/v1 is not what protos/ generates.
set -eu
fresh=$(mktemp -d)
trap 'rm -r "$fresh"' EXIT
scripts/generate_stubs.sh "$fresh"
diff -r -x __init__.py -x __pycache__ "$fresh/authz/v1" authz/v1 || {
    echo "The generated stubs are stale. Run: make stubs" >&2
    exit 1
}
