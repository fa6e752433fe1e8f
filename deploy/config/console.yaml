# The console for many people. Its certificate opens nothing without a person's sign-in. Your proxy ends TLS in front of it.
version: 1

authz:
  address: ["${CAPGATE_AUTHZ_1}", "${CAPGATE_AUTHZ_2}"]
  ca: certs/ca.pem
  cert: certs/tls.pem
  key: certs/tls.key

identity:
  issuer: ${CAPGATE_OIDC_ISSUER}
  audience: [capgate-console]
  principal: email

console:
  listen: ${CAPGATE_LISTEN}
  url: ${CAPGATE_CONSOLE_URL}
  behind_proxy: true
  client_id: capgate-console
  client_secret: ${CAPGATE_CONSOLE_SECRET}

telemetry:
  metrics: ${CAPGATE_METRICS}
