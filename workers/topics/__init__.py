"""Asking Kafka about topics, reading them, and keeping the topics that gateways share."""
