"""The `check` command, which tries everything that a gateway depends on."""
