# Whoever mints tokens and rotates keys. The keys are in .capgate/keys; for several hosts, use `signer.vault`.
version: 1

authz:
  address: ["${CAPGATE_AUTHZ_1}", "${CAPGATE_AUTHZ_2}"]
  ca: certs/ca.pem
  cert: certs/tls.pem
  key: certs/tls.key

signer:
  issuer: capgate
