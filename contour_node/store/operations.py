"""What an operator can do to a job. Each action is audited with who took it."""

from collections.abc import Iterator
from contextlib import contextmanager

from sqlalchemy import select

from contour_node.errors import ContourNodeError
from contour_node.store.audit import format_details
from contour_node.store.intake import Assignment, deliver_again, queue, start_over
from contour_node.store.schema import AuditEvent, Job
from contour_node.store.states import MOVES, State
from contour_node.store.store import Store, Transaction

_STOPPED = {State.HELD, State.FAILED, State.IGNORED, State.CANCELLED}


def retry(store: Store, job_id: int, operator: str) -> None:
    """Route, check and contour it again, with today's settings."""
    with _acting(store, job_id, _STOPPED, "retried", operator) as (transaction, job):
        _run_again(store, transaction, job)


def release(store: Store, job_id: int, operator: str) -> None:
    """Take the series as whole, though it was interrupted or a count says otherwise."""
    with _acting(store, job_id, {State.HELD}, "released", operator) as (transaction, job):
        job.series.broken_at, job.series.is_released = None, True
        _run_again(store, transaction, job)


def cancel(store: Store, job_id: int, operator: str) -> None:
    """Its images are deleted at once, so that sending the series again is a fresh start."""
    states = {state for state, moves in MOVES.items() if State.CANCELLED in moves}
    with _acting(store, job_id, states, "cancelled", operator) as (transaction, job):
        for delivery in job.deliveries:
            if delivery.state == State.SENDING:
                delivery.state = State.CANCELLED
        transaction.move(job, State.CANCELLED, f"Cancelled by {operator}.")
        transaction.record("deleted", job, instances=job.instances)
        job.series.done_at = None
        store.spool.discard_images(job.series.key)


def resend(store: Store, job_id: int, operator: str) -> None:
    with _acting(store, job_id, {State.DELIVERED}, "resent", operator) as (transaction, job):
        folder = store.spool.folder(job.series.key)
        if not all((folder / name).exists() for each in job.deliveries for name in each.files):
            raise ContourNodeError(f"The images that job {job_id} forwards have been deleted.")
        deliver_again(transaction, job)


def rerun(store: Store, job_id: int, template: str, operator: str) -> None:
    """With another template, or today's version of its own, for the same destinations."""
    states = {State.DELIVERED, State.HELD, State.FAILED}
    with _acting(store, job_id, states, "rerun", operator) as (transaction, job):
        if job.series.is_broken or not job.destinations:
            raise ContourNodeError(f"Job {job_id} was interrupted or never routed: see `release`.")
        assignment = Assignment(job.route, template or job.template, job.destinations, job.priority)
        queue(transaction, _run_again(store, transaction, job), assignment)


def record_settings(store: Store, settings_digest: str, version: str) -> None:
    """Unless they are those last recorded."""
    with store.writing() as transaction:
        configured = select(AuditEvent.details).filter_by(job_id=None, event="configured")
        about = {"settings_sha256": settings_digest, "version": version}
        if transaction.session.scalar(
            configured.order_by(AuditEvent.id.desc()).limit(1)
        ) != format_details(about):
            transaction.record("configured", None, **about)


@contextmanager
def _acting(
    store: Store, job_id: int, states: set[State], event: str, operator: str
) -> Iterator[tuple[Transaction, Job]]:
    with store.writing() as transaction:
        series_id = transaction.session.scalar(select(Job.series_id).filter_by(id=job_id))
        if series_id is None:
            raise ContourNodeError(f"There is no job {job_id}.")
        series, job = transaction.lock_series(series_id), transaction.session.get_one(Job, job_id)
        if job.state not in states:
            raise ContourNodeError(
                f"Job {job_id} is {job.state}, not {' or '.join(sorted(states))}."
            )
        if series.feeds:
            raise ContourNodeError(f"Images for job {job_id} are arriving: wait until they have.")
        transaction.record(event, job, operator=operator)
        yield transaction, job


def _run_again(store: Store, transaction: Transaction, job: Job) -> Job:
    if not (images := store.spool.images(job.series.key)):
        raise ContourNodeError(f"The images of job {job.id} have been deleted: send them again.")
    job = start_over(transaction, job, "An operator asked for it again.")
    job.instances = len(images)
    job.series.start_at, job.series.complete_at = None, job.series.complete_at or transaction.now
    return job
