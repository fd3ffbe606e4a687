"""The log, the metrics and the counts of activity."""
