"""Auto-contouring server for radiotherapy."""

import sys
from pathlib import Path

__version__ = "0.2.0"

# Links to the top-level etc/ and models/; a wheel holds copies.
BUNDLED = Path(__file__).parent / "bundled"


def module_command(module: str, *arguments: str) -> list[str]:
    """The command that runs one of our modules. With -P it imports nothing from its folder."""
    return [sys.executable, "-P", "-m", module, *arguments]
