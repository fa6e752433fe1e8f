"""What tool servers, launchers and operators import to reach authz."""

import os

# Read when gRPC loads. Its core logs to stderr at every reconnect; and since our children exec at once,
# its fork handlers only add ways to hang.
os.environ.setdefault("GRPC_VERBOSITY", "NONE")
os.environ.setdefault("GRPC_ENABLE_FORK_SUPPORT", "0")

from authz.client.connection import Connection, Endpoint, TlsFiles
from authz.client.decisions import DecisionClient
from authz.vocabulary.reasons import Decision

__all__ = ["Connection", "Decision", "DecisionClient", "Endpoint", "TlsFiles"]
