"""Turns Avro schemas into encoders and checkers. It uses no Flask and does no I/O."""
