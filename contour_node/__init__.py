"""Auto-contouring server for radiotherapy."""

from pathlib import Path

__version__ = "0.1.0"

# Links to the top-level etc/ and models/; a wheel holds copies.
BUNDLED = Path(__file__).parent / "bundled"
