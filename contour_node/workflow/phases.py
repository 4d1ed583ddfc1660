"""The way of a series to being complete, as one table. Nothing else writes its phase or times."""

from enum import Enum, auto

from contour_node.store.schema import SeriesRow
from contour_node.store.states import Phase


class Event(Enum):
    DISTURBED = auto()  # by a transfer, a sign of loss or an operator
    CAME_TO_REST = auto()  # no transfer is open
    COMPARED = auto()
    ROUTED = auto()
    FELL_QUIET = auto()
    SET_ASIDE = auto()  # its job is cancelled or held, and there is nothing to wait for


NEXT: dict[tuple[Phase, Event], Phase] = {
    (Phase.ARRIVING, Event.CAME_TO_REST): Phase.COMPARING,
    (Phase.COMPARING, Event.COMPARED): Phase.ROUTING,
    (Phase.ROUTING, Event.ROUTED): Phase.WAITING,
    (Phase.WAITING, Event.FELL_QUIET): Phase.COMPLETE,
    **{(phase, Event.DISTURBED): Phase.ARRIVING for phase in Phase},
    **{(phase, Event.SET_ASIDE): Phase.COMPLETE for phase in Phase},
}


def advance(series: SeriesRow, event: Event, due_at: float = 0) -> None:
    """`due_at` is when the comparison or the routing may begin.

    The revision changes too, so whatever was worked out from the earlier one is discarded.
    """
    series.phase = NEXT[series.phase, event]
    series.revision += 1
    series.due_at = {
        Phase.ARRIVING: None,
        Phase.COMPARING: due_at,
        Phase.ROUTING: due_at,
        Phase.WAITING: series.quiet_at,
        Phase.COMPLETE: None,
    }[series.phase]


def begin_quiet_period(series: SeriesRow, now: float, seconds: float) -> None:
    series.wait_seconds = seconds
    series.quiet_at = now + seconds
    if series.phase == Phase.WAITING:
        series.due_at = series.quiet_at
    elif series.due_at is not None:
        series.due_at = min(series.due_at, series.quiet_at)


def last_arrival(series: SeriesRow) -> float:
    return series.quiet_at - series.wait_seconds
