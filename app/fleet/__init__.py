"""What gateways share through Kafka, and what the web workers of one gateway share."""
