# The operator's config: the policy for the Node tool server, and the credentials to apply it and to mint tokens.
version: 1

authz: {address: "127.0.0.1:7443", ca: certs/ca.pem, cert: certs/admin-me.pem, key: certs/admin-me.key}
signer: {issuer: example}

servers:
  orders:
    command: [node, describe.mjs]     # for `capgate pin` alone; agents call server.mjs

profiles:
  support:
    tools:
      orders/read_order:
        when: resource.customer in context.customer
      orders/refund:
        args:
          order: any
          amount: [{min: 1, max: 5000}, {max: 100, otherwise: ask}]
        when: resource.customer in context.customer
