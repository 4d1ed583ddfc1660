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


S = State
MOVES: dict[State, set[State]] = {
    S.RECEIVING: {S.QUEUED, S.HELD, S.IGNORED},
    S.QUEUED: {S.RECEIVING, S.RUNNING},
    S.RUNNING: {S.RECEIVING, S.QUEUED, S.SENDING, S.HELD, S.FAILED},
    S.SENDING: {S.RECEIVING, S.DELIVERED, S.HELD, S.FAILED, S.SUPERSEDED},
    S.DELIVERED: {S.SENDING, S.SUPERSEDED},
    S.HELD: {S.RECEIVING, S.SUPERSEDED},
    S.FAILED: {S.RECEIVING, S.SUPERSEDED},
    S.IGNORED: {S.RECEIVING},
    S.SUPERSEDED: set(),
}
