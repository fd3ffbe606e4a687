"""The checkout, and the folder `../shared` beside it, which holds RADAR's schemas."""

from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
SHARED = ROOT.parent / "shared"


def shared(relative):
    """The path of a shared file or folder. Skips the calling test where it is absent."""
    path = SHARED / relative
    if not path.exists():
        pytest.skip(f"../shared/{relative} is not beside this checkout", allow_module_level=True)
    return path
