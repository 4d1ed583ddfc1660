"""How long work says how far it has come, without printing anything itself."""

from collections.abc import Callable

# It is called with what is being done, and the share of it that is done, from 0 to 1.
Progress = Callable[[str, float], None]


def ignore_progress(_task: str, _share: float) -> None:
    pass
