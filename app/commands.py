"""The blueprints whose commands are both `flask X` and `sluicegate X`. They import little."""

from app import erase, tokens
from app.blocks import cli as fleet
from app.check import cli as ops
from app.console import cli as console
from app.quarantine import cli as quarantine

BLUEPRINTS = (tokens.bp, ops.bp, quarantine.bp, fleet.bp, console.bp, erase.bp)
