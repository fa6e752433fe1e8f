"""One function for each RPC, by subject. `authz.server.rpcs` says who may call which."""
