"""The fault harness: numbered records through nginx and two gateways into three brokers."""
