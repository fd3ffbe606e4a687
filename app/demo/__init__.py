"""Embedded services for the demo and for tests. They bind to loopback and keep nothing."""
