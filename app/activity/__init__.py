"""Who has sent what: how an outcome is counted, a local copy of the counts, and erasure."""
