"""JSON request bodies, and JSON keys and values into Avro."""
