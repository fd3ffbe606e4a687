"""`python -m app` is the `sluicegate` command."""

from app.cli import main

main(prog_name="sluicegate")
