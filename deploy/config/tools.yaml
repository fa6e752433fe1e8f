# The shared tool server. It holds the upstreams' secrets, and can only ask for decisions.
version: 1

authz:
  address: ["${CAPGATE_AUTHZ_1}", "${CAPGATE_AUTHZ_2}"]
  ca: certs/ca.pem
  cert: certs/tls.pem
  key: certs/tls.key

http:
  listen: ${CAPGATE_LISTEN}
  hosts: ["${CAPGATE_TOOLS_HOST}"]
  cert: certs/https.pem
  key: certs/https.key

servers:
  desk:
    builtin: desk

telemetry:
  metrics: ${CAPGATE_METRICS}
