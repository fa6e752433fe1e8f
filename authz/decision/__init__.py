"""The transaction that decides calls, with no gRPC or protobuf in it. Start reading at `transaction.py`."""
