"""Avro schemas into encoders and checkers. No Flask, no I/O."""
