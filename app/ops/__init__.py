"""What operators see: health, the request log, metrics and their commands."""
