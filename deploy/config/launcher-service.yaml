# Gives tokens to back ends. It shares its keys, or its Vault, with launcher.yaml. Your proxy ends TLS in front of it.
version: 1

authz:
  address: ["${CAPGATE_AUTHZ_1}", "${CAPGATE_AUTHZ_2}"]
  ca: certs/ca.pem
  cert: certs/tls.pem
  key: certs/tls.key

signer:
  issuer: capgate

identity:
  issuer: ${CAPGATE_OIDC_ISSUER}
  audience: [helpdesk]
  principal: email
  attributes: {groups: groups, manager: manager_email}

launcher:
  listen: ${CAPGATE_LISTEN}
  behind_proxy: true
  hosts: ["${CAPGATE_LAUNCHER_HOST}"]
  clients:
    helpdesk: {secret: "${CAPGATE_HELPDESK_SECRET}", profiles: [support]}

telemetry:
  metrics: ${CAPGATE_METRICS}
