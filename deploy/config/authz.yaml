# A replica of authz. It holds the database's password, and no signing key.
version: 1

store: ${CAPGATE_STORE}

authz:
  listen: ${CAPGATE_LISTEN}
  ca: certs/ca.pem
  cert: certs/tls.pem
  key: certs/tls.key

# authz itself checks each person who signs in to the console. It asks the provider nothing until someone does.
identity:
  issuer: ${CAPGATE_OIDC_ISSUER}
  audience: [capgate-console]
  principal: email
  attributes: {groups: groups}
  roles: {approver: [team-leads], auditor: [security], admin: [platform]}

console:
  url: ${CAPGATE_CONSOLE_URL}
  client_id: capgate-console

telemetry:
  metrics: ${CAPGATE_METRICS}
