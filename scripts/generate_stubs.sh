#!/bin/sh
# Writes the Python stubs of protos/ under the given folder (default: the checkout).
set -eu
out=${1:-.}
python -m grpc_tools.protoc -Iprotos --python_out="$out" --grpc_python_out="$out" \
    --mypy_out=quiet:"$out" --mypy_grpc_out=quiet:"$out" protos/authz/v1/*.proto
