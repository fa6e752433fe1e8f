# A replica of authz. It holds the database's password, and no signing key.
version: 1

store: ${CAPGATE_STORE}

authz:
  listen: ${CAPGATE_LISTEN}
  ca: certs/ca.pem
  cert: certs/tls.pem
  key: certs/tls.key

telemetry:
  metrics: ${CAPGATE_METRICS}
