"""Avro schemas: parsing, their types, and moving records from one schema to another."""
