"""The gRPC services: transport, credentials and telemetry. What they decide is in `authz.decision`."""
