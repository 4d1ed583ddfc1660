"""The states of a job, and every legal move between them."""

from enum import StrEnum


class State(StrEnum):
    RECEIVING = "receiving"
    QUEUED = "queued"
    RUNNING = "running"
    SENDING = "sending"
    DELIVERED = "delivered"
    HELD = "held"
    FAILED = "failed"
    IGNORED = "ignored"
    SUPERSEDED = "superseded"
    CANCELLED = "cancelled"


S = State
MOVES: dict[State, set[State]] = {
    S.RECEIVING: {S.QUEUED, S.HELD, S.IGNORED, S.CANCELLED},
    S.QUEUED: {S.RECEIVING, S.RUNNING, S.CANCELLED},
    S.RUNNING: {S.RECEIVING, S.QUEUED, S.SENDING, S.HELD, S.FAILED, S.CANCELLED},
    S.SENDING: {S.RECEIVING, S.DELIVERED, S.HELD, S.FAILED, S.SUPERSEDED, S.CANCELLED},
    S.DELIVERED: {S.SENDING, S.SUPERSEDED},
    S.HELD: {S.RECEIVING, S.SUPERSEDED, S.CANCELLED},
    S.FAILED: {S.RECEIVING, S.SUPERSEDED, S.CANCELLED},
    S.IGNORED: {S.RECEIVING},
    S.CANCELLED: {S.RECEIVING, S.SUPERSEDED},
    S.SUPERSEDED: set(),
}
# Nobody is waiting for these, so their images may be deleted in time.
DONE = {S.DELIVERED, S.IGNORED, S.CANCELLED}
