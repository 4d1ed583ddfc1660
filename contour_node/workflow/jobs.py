"""The states of a job, every legal move between them, and what goes with each move."""

from collections.abc import Iterable
from dataclasses import dataclass

from contour_node.store.schema import Delivery, Job, SeriesRow
from contour_node.store.states import State
from contour_node.store.store import Transaction

S = State
MOVES: dict[State, set[State]] = {
    S.RECEIVING: {S.QUEUED, S.HELD, S.IGNORED, S.SUPERSEDED, S.CANCELLED},
    S.QUEUED: {S.RECEIVING, S.RUNNING, S.CANCELLED},
    S.RUNNING: {S.RECEIVING, S.QUEUED, S.SENDING, S.HELD, S.FAILED, S.CANCELLED},
    S.SENDING: {S.RECEIVING, S.DELIVERED, S.HELD, S.FAILED, S.SUPERSEDED, S.CANCELLED},
    S.DELIVERED: {S.SENDING, S.HELD, S.SUPERSEDED},
    S.HELD: {S.RECEIVING, S.SENDING, S.DELIVERED, S.FAILED, S.SUPERSEDED, S.CANCELLED},
    S.FAILED: {S.RECEIVING, S.HELD, S.SUPERSEDED, S.CANCELLED},
    S.IGNORED: {S.RECEIVING},
    S.CANCELLED: set(),
    S.SUPERSEDED: set(),
}
# Nobody is waiting for these, so their images may be deleted in time.
DONE = {S.DELIVERED, S.IGNORED}


@dataclass(frozen=True)
class Assignment:
    route: str
    template: str
    destinations: list[str]
    priority: int


def move(transaction: Transaction, job: Job, state: State, reason: str = "") -> None:
    if state != job.state and state not in MOVES[job.state]:
        raise ValueError(f"job {job.id} cannot go from {job.state} to {state}")
    reason = reason.replace("\0", "")
    job.series.done_at = transaction.now if state in DONE else None
    if (state, reason) == (job.state, job.reason):
        return
    job.state = state
    job.reason = reason
    job.updated_at = transaction.now
    if state in (State.HELD, State.FAILED, State.IGNORED, State.SUPERSEDED):
        transaction.record(state, job, reason=reason)
    if state in (State.HELD, State.FAILED):
        # The reason may quote the images, so it stays out of the alert.
        transaction.notify(f"Job {job.id} is {state}: see `contour-node jobs show`.")


def add_job(transaction: Transaction, series: SeriesRow, patient_id: str) -> Job:
    job = Job(
        patient_id=patient_id,
        created_at=transaction.wall_time,
        updated_at=transaction.now,
    )
    series.jobs.append(job)
    transaction.session.flush()
    return job


def require_job(transaction: Transaction, series: SeriesRow, patient_id: str) -> None:
    """A series that is new, or was cancelled, gets a job."""
    if not series.jobs or series.job.state == State.CANCELLED:
        add_job(transaction, series, patient_id)


def queue(transaction: Transaction, job: Job, assignment: Assignment) -> None:
    job.route = assignment.route
    job.template = assignment.template
    job.destinations = assignment.destinations
    job.priority = assignment.priority
    job.failures = 0
    move(transaction, job, State.QUEUED)


def start_over(transaction: Transaction, job: Job, reason: str) -> Job:
    """A result that a destination may have stays on record, and a new job replaces it."""
    if job.has_left_the_node:
        return supersede(transaction, job, reason, job.patient_id)
    job.deliveries.clear()
    move(transaction, job, State.RECEIVING)
    return job


def supersede(transaction: Transaction, job: Job, reason: str, patient_id: str) -> Job:
    stop_deliveries(job, State.SUPERSEDED)
    move(transaction, job, State.SUPERSEDED, f"{reason} A new job replaces this one.")
    return add_job(transaction, job.series, patient_id)


def stop_deliveries(job: Job, state: State) -> None:
    for delivery in job.deliveries:
        if delivery.state == State.SENDING:
            delivery.state = state


def state_of_deliveries(job: Job) -> State:
    """A job with a result is as far as the least fortunate of its deliveries."""
    states = {delivery.state for delivery in job.deliveries}
    worst_first = (State.SENDING, State.FAILED, State.HELD, State.DELIVERED)
    return next(state for state in worst_first if state in states)


def follow_deliveries(transaction: Transaction, job: Job) -> None:
    reasons = " ".join(
        delivery.reason for delivery in job.deliveries if delivery.reason
    )
    move(transaction, job, state_of_deliveries(job), reasons)


def deliver_again(transaction: Transaction, job: Job) -> None:
    """The stored files go out again, under the same UIDs."""
    for delivery in job.deliveries:
        if delivery.state == State.DELIVERED:
            delivery.state = State.SENDING
            delivery.reason = ""
            delivery.due_at = 0
            delivery.first_tried_at = None
            for outgoing in delivery.objects:
                outgoing.state = State.SENDING
                outgoing.reason = ""
                outgoing.is_unconfirmed = True
    follow_deliveries(transaction, job)


def hold_result(transaction: Transaction, job: Job, reason: str) -> None:
    """No more of the result leaves. Its deliveries keep their place, in case the hold is lifted."""
    if job.has_left_the_node and job.state != State.HELD and not job.is_recalled:
        transaction.alert(
            f"Its series is now in doubt: check {_what_has_left(job)}.", job
        )
    move(transaction, job, State.HELD, reason)


def recall(transaction: Transaction, jobs: Iterable[Job], cause: str) -> bool:
    """Warns once of each result that has left and no longer fits. True if there was one."""
    outdated = [job for job in jobs if job.has_left_the_node and not job.is_recalled]
    for job in outdated:
        job.is_recalled = True
        transaction.alert(f"{cause}: do not use {_what_has_left(job)}.", job)
    return bool(outdated)


def _what_has_left(job: Job) -> str:
    parts = []
    for delivery in job.deliveries:
        if delivery.is_exposed:
            parts.append(
                f"structure set {delivery.rtstruct_uid} at {delivery.destination}"
            )
        if delivery.has_forwarded:
            parts.append(f"the images forwarded to {delivery.destination}")
    return ", ".join(parts)


def report_setback(transaction: Transaction, delivery: Delivery) -> None:
    """A delivery that has stopped alerts at once, also while its job waits for other ones."""
    job = delivery.job
    if delivery.state in (State.HELD, State.FAILED) and job.state == State.SENDING:
        transaction.alert(
            f"Its delivery to {delivery.destination} is {delivery.state}.", job
        )
