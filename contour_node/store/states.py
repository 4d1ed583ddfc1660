"""The words in which the queue records where things stand. `workflow` has the moves."""

from enum import StrEnum


class State(StrEnum):
    """Of a job, of one of its deliveries, or of one object of a delivery."""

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


class Phase(StrEnum):
    """How far a series is on its way to being complete."""

    ARRIVING = "arriving"  # a transfer is open
    COMPARING = "comparing"  # what came must be compared with what was here
    ROUTING = "routing"  # its job may be queued
    WAITING = "waiting"  # for the quiet period to end
    COMPLETE = "complete"  # a result may leave


class Sign(StrEnum):
    """What showed that a series may not be whole."""

    REFUSED = "refused"  # the node turned one of its images away
    UNREADABLE = (
        "unreadable"  # the node turned an image away that may have been its own
    )
    INTERRUPTED = "interrupted"  # a transfer ended without a release
    CORRECTED = "corrected"  # some of its images came again with other content
    CONTRADICTED = "contradicted"  # it came to another called title with other content
    OTHER_PATIENT = "other patient"  # objects with its UID name different patients


class Kind(StrEnum):
    """Of an object that is delivered."""

    IMAGE = "image"
    RTSTRUCT = "RTSTRUCT"
    SEG = "SEG"
