"""The producer pool. It owns every Kafka client, and knows neither Flask nor Avro."""
