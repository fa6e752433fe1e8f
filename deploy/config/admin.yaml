# The security team's: the policy, and the credential that applies it, approves, revokes and reads the log.
version: 1

authz:
  address: ["${CAPGATE_AUTHZ_1}", "${CAPGATE_AUTHZ_2}"]
  ca: certs/ca.pem
  cert: certs/tls.pem
  key: certs/tls.key

servers:
  desk:
    builtin: desk

issuers:
  capgate: {profiles: [support]}

profiles:
  support:
    budget: {calls: 50, duration: 30m}
    tools:
      desk/read_document:
        args:
          path: {path: ["public/**"]}
      desk/read_ticket:
        args: {ticket_id: ticket}
      desk/request_export:
        args:
          path: {path: ["public/**"]}
          destination: {email_domain: [partner.example]}
        approval: {deferred: true, expires: 24h}
