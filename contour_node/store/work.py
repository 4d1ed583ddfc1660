"""The queue as a worker sees it: claim a job under a lease, then publish or give it up."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from typing import Any

from sqlalchemy import select, update

from contour_node.store.outbox import conclude
from contour_node.store.schema import Delivery, Job, SeriesRow
from contour_node.store.states import State
from contour_node.store.store import LEASE_SECONDS, Store, Transaction

MAX_FAILURES = 3


@dataclass(frozen=True)
class Claim:
    job_id: int
    series_id: int
    key: str
    number: int
    calling_ae: str
    host: str
    is_released: bool
    template: str
    destinations: list[str]
    replaces: dict[str, str]  # by destination: the UID of the structure set that it may hold


@dataclass(frozen=True)
class Origin:
    """What a result was made from: columns of its job."""

    images_digest: str
    structures: dict[str, Any] = field(default_factory=dict)
    models: str = ""
    scanner: str = ""
    frame_of_reference_uid: str = ""


class Work:
    def __init__(self, store: Store, owner: str) -> None:
        self._store, self._owner = store, owner

    def claim(self) -> Claim | None:
        queued = select(Job).join(SeriesRow).where(Job.state == State.QUEUED)
        with self._store.reading() as session:
            if session.scalar(queued.limit(1)) is None:
                return None
        first = queued.order_by(Job.priority.desc(), Job.failures, Job.id).limit(1)
        with self._store.writing() as transaction:
            job = transaction.session.scalar(first.with_for_update(skip_locked=True))
            if job is None:
                return None
            transaction.move(job, State.RUNNING)
            job.claims, job.owner, job.alive_at = job.claims + 1, self._owner, transaction.now
            earlier = [d for each in job.series.jobs for d in each.deliveries if d.exposures]
            replaces = {delivery.destination: delivery.rtstruct_uid for delivery in earlier}
            series = job.series
            return Claim(
                job.id,
                series.id,
                series.key,
                job.claims,
                series.calling_ae,
                series.host,
                series.is_released,
                job.template,
                job.destinations,
                replaces,
            )

    def keep_alive(self, claim: Claim) -> None:
        with self._store.writing() as transaction:
            mine = update(Job).where(Job.id == claim.job_id, Job.claims == claim.number)
            transaction.session.execute(mine.values(alive_at=transaction.now))

    def publish(
        self, claim: Claim, origin: Origin, deliveries: list[Delivery], summary: dict[str, Any]
    ) -> bool:
        """False if the claim has been lost, to a late image or to another worker."""
        with self._claimed(claim) as (transaction, job):
            if job:
                job.deliveries = deliveries
                for column, value in asdict(origin).items():
                    setattr(job, column, value)
                transaction.move(job, State.SENDING)
                uids = list(dict.fromkeys(filter(None, (d.rtstruct_uid for d in deliveries))))
                transaction.record("contoured", job, route=job.route, rtstruct_uid=uids, **summary)
                conclude(transaction, job)
            return job is not None

    def hold(self, claim: Claim, reason: str) -> None:
        """While more images may still come, the verdict waits."""
        with self._claimed(claim) as (transaction, job):
            if job:
                transaction.move(
                    job, State.HELD if job.series.is_complete else State.RECEIVING, reason
                )

    def fail(self, claim: Claim, reason: str) -> None:
        with self._claimed(claim) as (transaction, job):
            if job:
                _count_failure(transaction, job, reason)

    def hand_back(self, claim: Claim) -> None:
        with self._claimed(claim) as (transaction, job):
            if job:
                transaction.move(job, State.QUEUED)

    def take_back_abandoned(self, also_own: bool = False) -> None:
        is_stale = Job.alive_at < self._store.clock() - LEASE_SECONDS
        abandoned = (
            select(Job)
            .join(SeriesRow)
            .where(
                Job.state == State.RUNNING,
                is_stale | (Job.owner == self._owner) if also_own else is_stale,
            )
        )
        with self._store.writing() as transaction:
            for job in transaction.session.scalars(
                abandoned.with_for_update(skip_locked=True)
            ).all():
                _count_failure(transaction, job, "The worker died while contouring this series.")

    @contextmanager
    def _claimed(self, claim: Claim) -> Iterator[tuple[Transaction, Job | None]]:
        with self._store.writing() as transaction:
            job = transaction.lock_series(claim.series_id).job
            is_ours = (job.id, job.claims, job.state) == (claim.job_id, claim.number, State.RUNNING)
            yield transaction, job if is_ours else None


def _count_failure(transaction: Transaction, job: Job, reason: str) -> None:
    job.failures += 1
    if job.failures >= MAX_FAILURES:
        transaction.move(job, State.FAILED, f"{reason} It was tried {job.failures} times.")
    else:
        transaction.move(job, State.QUEUED, reason)
        transaction.record("requeued", job, reason=reason)
