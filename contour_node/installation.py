"""Where this copy of the program keeps its own files, and how to start it again."""

import sys
from pathlib import Path

# In a checkout it links to the top-level etc/ and models/. A wheel holds copies.
BUNDLED = Path(__file__).parent / "bundled"


def module_command(module: str, *arguments: str) -> list[str]:
    """The command that runs one of our modules in a new process."""
    # With -P, a file in the current folder cannot hide a library of the same name.
    return [sys.executable, "-P", "-m", module, *arguments]
