"""Refusals that a user can act on. Any other exception is a fault of ours."""

REFUSED = 1  # the exit status


class ContourNodeError(Exception):
    """Its message is shown as it is, without a traceback."""


class HoldError(ContourNodeError):
    """The series cannot be contoured safely; the message is one sentence that says why."""


class ConfigError(ContourNodeError):
    """One line for each mistake in the INI files."""

    def __init__(self, mistakes: list[str]) -> None:
        super().__init__("\n".join(mistakes))
        self.mistakes = mistakes
