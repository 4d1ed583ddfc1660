"""What an operator can do to a job. Each action is audited with who took it."""

from collections.abc import Iterator
from contextlib import contextmanager

from sqlalchemy import select

from contour_node.errors import ContourNodeError
from contour_node.store.audit import format_details
from contour_node.store.schema import AuditEvent, Job
from contour_node.store.states import Kind, Phase, State
from contour_node.store.store import Store, Transaction
from contour_node.workflow import completeness, jobs
from contour_node.workflow.phases import Event, advance
from contour_node.workflow.retention import delete_images

_STOPPED = {State.HELD, State.FAILED, State.IGNORED}
_ASKED_AGAIN = "An operator asked for it again."


def retry(store: Store, job_id: int, operator: str) -> None:
    """Route, check and contour it again, with today's settings."""
    with _acting(store, job_id, _STOPPED, "retried", operator) as (transaction, job):
        _require_images(job)
        jobs.start_over(transaction, job, _ASKED_AGAIN)
        completeness.reopen(transaction, job.series)
        completeness.let_rest(job.series, transaction.now)


def release(store: Store, job_id: int, operator: str) -> None:
    """Take the images that are here as the whole series, whatever signs say otherwise."""
    with _acting(store, job_id, {State.HELD}, "released", operator) as (
        transaction,
        job,
    ):
        _require_compared(job)
        series = job.series
        folder = store.spool.image_folder(series.key)
        for image in series.images:
            image.is_excused = not (folder / image.file).exists()
        _require_images(job)
        series.losses.clear()
        series.is_released = True
        # A result that was only kept back goes on its way. Any other is made again.
        if job.deliveries and jobs.state_of_deliveries(job) in _STOPPED:
            jobs.start_over(transaction, job, _ASKED_AGAIN)
        completeness.reopen(transaction, series)
        completeness.let_rest(series, transaction.now)


def cancel(store: Store, job_id: int, operator: str) -> None:
    """Its images are deleted at once, so that sending the series again is a fresh start."""
    states = {state for state, moves in jobs.MOVES.items() if State.CANCELLED in moves}
    with _acting(store, job_id, states, "cancelled", operator) as (transaction, job):
        jobs.stop_deliveries(job, State.CANCELLED)
        jobs.move(transaction, job, State.CANCELLED, f"Cancelled by {operator}.")
        job.series.count_source = ""
        advance(job.series, Event.SET_ASIDE)
        delete_images(store, transaction, job.series)


def resend(store: Store, job_id: int, operator: str) -> None:
    with _acting(store, job_id, {State.DELIVERED}, "resent", operator) as (
        transaction,
        job,
    ):
        _require_compared(job)
        kinds = {row.kind for delivery in job.deliveries for row in delivery.objects}
        if Kind.IMAGE in kinds and not job.series.images:
            raise ContourNodeError(
                f"The images that job {job_id} forwards have been deleted."
            )
        job.series.losses.clear()  # at most a repeat broke off, or the job would be held
        jobs.deliver_again(transaction, job)


def rerun(store: Store, job_id: int, template: str, operator: str) -> None:
    """With another template, or today's version of its own, for the same destinations."""
    states = {State.DELIVERED, State.HELD, State.FAILED}
    with _acting(store, job_id, states, "rerun", operator) as (transaction, job):
        _require_images(job)
        _require_compared(job)
        if objection := completeness.objection(job.series):
            raise ContourNodeError(f"Job {job_id} cannot be run again. {objection}")
        if not job.destinations:
            raise ContourNodeError(
                f"Job {job_id} was never routed: see `retry` and `release`."
            )
        template = template or job.template
        assignment = jobs.Assignment(
            job.route, template, job.destinations, job.priority
        )
        new_job = jobs.start_over(transaction, job, _ASKED_AGAIN)
        new_job.instances = len(job.series.current_images)
        jobs.queue(transaction, new_job, assignment)


def record_settings(store: Store, settings_digest: str, version: str) -> None:
    """Unless they are those last recorded."""
    with store.writing() as transaction:
        configured = select(AuditEvent.details).filter_by(
            job_id=None, event="configured"
        )
        last = transaction.session.scalar(
            configured.order_by(AuditEvent.id.desc()).limit(1)
        )
        about = {"settings_sha256": settings_digest, "version": version}
        if last != format_details(about):
            transaction.record("configured", None, **about)


@contextmanager
def _acting(
    store: Store, job_id: int, states: set[State], event: str, operator: str
) -> Iterator[tuple[Transaction, Job]]:
    with store.writing() as transaction:
        series_id = transaction.session.scalar(
            select(Job.series_id).filter_by(id=job_id)
        )
        if series_id is None:
            raise ContourNodeError(f"There is no job {job_id}.")
        series = transaction.lock_series(series_id)
        job = transaction.session.get_one(Job, job_id)
        if job.state not in states:
            raise ContourNodeError(
                f"Job {job_id} is {job.state}, not {' or '.join(sorted(states))}."
            )
        if series.transfers:
            raise ContourNodeError(
                f"Images for job {job_id} are arriving: wait until they have."
            )
        transaction.record(event, job, operator=operator)
        yield transaction, job


def _require_images(job: Job) -> None:
    if not job.series.current_images:
        raise ContourNodeError(
            f"The images of job {job.id} are not here: send them again."
        )


def _require_compared(job: Job) -> None:
    series = job.series
    if series.phase == Phase.COMPARING or series.has_versions:
        raise ContourNodeError(
            f"New images for job {job.id} have yet to be compared with the old."
        )
