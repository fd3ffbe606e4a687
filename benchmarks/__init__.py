"""`python -m benchmarks`: the gateway beside a bare producer and Karapace, in one run."""
