"""Binary Avro: checking values, and reading RecordSets and stored keys."""
