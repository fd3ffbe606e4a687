"""The processes that write records to Kafka, and the client through which web workers use them."""
