"""What a destination's answer to one object means, whatever carried it."""

from dataclasses import dataclass
from enum import Enum, auto

from contour_node.store.states import Kind, State


class Verdict(Enum):
    STORED = auto()
    WARNED = auto()  # it stored the object, and may have changed it
    DUPLICATE = auto()  # it has an object with this UID
    REFUSED = auto()  # it would refuse it again
    LATER = auto()  # it may take it another time


@dataclass(frozen=True)
class Answer:
    verdict: Verdict
    text: str = ""  # the status, and the peer's own comment


def state_after(verdict: Verdict, kind: Kind, may_have_it: bool) -> State:
    """Of the object. The peer `may_have_it` from an earlier attempt."""
    is_image = kind == Kind.IMAGE
    return {
        Verdict.STORED: State.DELIVERED,
        # Someone must check a result that the peer may have changed.
        Verdict.WARNED: State.DELIVERED if is_image else State.HELD,
        # Only this node can have given the peer a result's UID.
        Verdict.DUPLICATE: State.DELIVERED if is_image or may_have_it else State.FAILED,
        Verdict.REFUSED: State.FAILED,
        Verdict.LATER: State.SENDING,
    }[verdict]
