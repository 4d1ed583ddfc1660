"""Whether a series may be taken for whole, and how long to wait before that is believed."""

from collections.abc import Sequence
from pathlib import Path

from contour_node.store.schema import SeriesRow
from contour_node.store.spool import Spool
from contour_node.store.states import State
from contour_node.store.store import Transaction
from contour_node.workflow import jobs, losses
from contour_node.workflow.phases import Event, advance
from contour_node.workflow.transfers import Lost

# A sender that opens an association for each image may pause between any two of them.
LONG_WAIT_FACTOR = 6


def reopen(transaction: Transaction, series: SeriesRow) -> None:
    """Nothing leaves until the series has been through all its phases again."""
    advance(series, Event.DISTURBED)
    job = series.job
    if job.state != State.CANCELLED and not job.deliveries:
        jobs.move(transaction, job, State.RECEIVING)  # this voids a worker's claim


def let_rest(series: SeriesRow, due_at: float) -> None:
    """The counterpart of `reopen`. The last transfer to end starts the series on its way."""
    if series.transfers:
        return
    advance(series, Event.CAME_TO_REST, due_at)
    has_result = any(job.deliveries for job in series.jobs)
    if not (series.has_versions or has_result or series.losses):
        series.is_resent = False
        advance(series, Event.COMPARED, due_at)  # there is nothing to compare with


def suspect(transaction: Transaction, series: SeriesRow, lost: Lost) -> None:
    """Adds a sign of loss that no transfer of this series has reported."""
    reopen(transaction, series)
    losses.add_loss(series, lost, series.revision)
    let_rest(series, transaction.now)


def image_paths(spool: Spool, series: SeriesRow) -> list[Path]:
    folder = spool.image_folder(series.key)
    return [folder / image.file for image in series.current_images]


def missing_files(paths: Sequence[Path]) -> str:
    """The reason to hold a series that has fewer files than were acknowledged, or else ""."""
    missing = sum(not path.exists() for path in paths)
    if not missing:
        return ""
    return f"Of the {len(paths)} images that came, {missing} are no longer here: send them again."


def objection(series: SeriesRow) -> str:
    """Why the queue's own records show that the series is not whole, or else ""."""
    if reason := losses.reason_to_hold(series):
        return reason
    counts_sent = [job.instances for job in series.jobs if job.has_left_the_node]
    count = len(series.current_images)
    is_smaller = bool(counts_sent) and count < counts_sent[-1]
    if not count or (is_smaller and not series.is_released):
        return "Earlier images are no longer here: send the whole series."
    return ""


def doubts(series: SeriesRow) -> list[str]:
    """What hints at a partial scan without proving it."""
    if first := late_start(series):
        return [
            *series.doubts,
            f"Image numbers start at {first}, so slices may be missing",
        ]
    return series.doubts


def late_start(series: SeriesRow) -> int | None:
    """The lowest image number, if too few images are here to have the numbers below it."""
    numbers = [image.number for image in series.current_images]
    numbered = [number for number in numbers if number is not None]
    localizers = len(numbers) - len(numbered)
    if numbered and min(numbered) > 1 + localizers:
        return min(numbered)
    return None
