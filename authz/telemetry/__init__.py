"""Logs, metrics, probes and traces of the services."""
