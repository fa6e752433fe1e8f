# For `capgate serve authz --config authz.yaml`.
version: 1

authz: {address: "127.0.0.1:7443", ca: certs/ca.pem, cert: certs/authz.pem, key: certs/authz.key}
