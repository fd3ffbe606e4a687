"""The one way from a decoded batch to Kafka. It knows no HTTP."""
