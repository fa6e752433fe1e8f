"""The gRPC services, and the transactions behind them."""
