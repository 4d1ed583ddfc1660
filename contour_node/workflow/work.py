"""The queue as a worker sees it: claim a job under a lease, then publish or give it up."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from sqlalchemy import func, select, update

from contour_node.store.schema import Delivery, Job, SeriesRow
from contour_node.store.states import Phase, State
from contour_node.store.store import LEASE_SECONDS, Store, Transaction
from contour_node.workflow import completeness, identity, jobs

MAX_FAILURES = 3


@dataclass(frozen=True)
class Claim:
    job_id: int
    series_id: int
    number: int
    key: str
    images: list[Path]
    doubts: list[str]
    is_released: bool
    calling_ae: str
    count_source: str
    count_host: str
    template: str
    destinations: list[str]
    replaces: dict[
        str, str
    ]  # by destination: the UID of the structure set that it may hold


@dataclass(frozen=True)
class Origin:
    """What a result was made from: columns of its job."""

    content_digest: str
    patient_id: str
    routing_keywords: list[str] = field(default_factory=list)
    structures: dict[str, Any] = field(default_factory=dict)
    models: str = ""
    scanner: str = ""
    frame_of_reference_uid: str = ""


class Work:
    def __init__(self, store: Store, owner: str) -> None:
        self._store = store
        self._owner = owner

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
            jobs.move(transaction, job, State.RUNNING)
            job.claims += 1
            job.owner = self._owner
            job.alive_at = transaction.now
            series = job.series
            earlier = [delivery for each in series.jobs for delivery in each.deliveries]
            exposed = [delivery for delivery in earlier if delivery.is_exposed]
            return Claim(
                job_id=job.id,
                series_id=series.id,
                number=job.claims,
                key=series.key,
                images=completeness.image_paths(self._store.spool, series),
                doubts=completeness.doubts(series),
                is_released=series.is_released,
                calling_ae=series.calling_ae,
                count_source=series.count_source,
                count_host=series.count_host,
                template=job.template,
                destinations=job.destinations,
                replaces={each.destination: each.rtstruct_uid for each in exposed},
            )

    def keep_alive(self, claim: Claim) -> None:
        with self._store.writing() as transaction:
            mine = update(Job).where(Job.id == claim.job_id, Job.claims == claim.number)
            transaction.session.execute(mine.values(alive_at=transaction.now))

    def publish(
        self,
        claim: Claim,
        origin: Origin,
        deliveries: list[Delivery],
        summary: dict[str, Any],
    ) -> bool:
        """False if the claim has been lost, to a late image or to another worker."""
        with self._claimed(claim) as (transaction, job):
            if job is None:
                return False
            job.deliveries = deliveries
            job.instances = len(claim.images)
            for column, value in asdict(origin).items():
                setattr(job, column, value)
            job.series.content_digest = origin.content_digest
            jobs.move(transaction, job, State.SENDING)
            uids = list(
                dict.fromkeys(filter(None, (each.rtstruct_uid for each in deliveries)))
            )
            transaction.record(
                "contoured", job, route=job.route, rtstruct_uid=uids, **summary
            )
            jobs.follow_deliveries(transaction, job)
            for delivery in deliveries:
                jobs.report_setback(transaction, delivery)
            identity.compare_with_twins(transaction, job.series)
            return True

    def hold(self, claim: Claim, reason: str) -> None:
        """While more images may still come, the verdict waits."""
        with self._claimed(claim) as (transaction, job):
            if job:
                is_final = job.series.phase == Phase.COMPLETE
                jobs.move(
                    transaction,
                    job,
                    State.HELD if is_final else State.RECEIVING,
                    reason,
                )

    def fail(self, claim: Claim, reason: str) -> None:
        with self._claimed(claim) as (transaction, job):
            if job:
                _count_failure(transaction, job, reason)

    def hand_back(self, claim: Claim) -> None:
        with self._claimed(claim) as (transaction, job):
            if job:
                jobs.move(transaction, job, State.QUEUED)

    def take_back_abandoned(self, also_own: bool = False) -> None:
        is_abandoned = (
            func.abs(Job.alive_at - self._store.clock.steady()) > LEASE_SECONDS
        )
        if also_own:
            is_abandoned |= Job.owner == self._owner
        abandoned = (
            select(Job).join(SeriesRow).where(Job.state == State.RUNNING, is_abandoned)
        )
        with self._store.writing() as transaction:
            found = transaction.session.scalars(
                abandoned.with_for_update(skip_locked=True)
            )
            for job in found.all():
                _count_failure(
                    transaction, job, "The worker died while contouring this series."
                )

    @contextmanager
    def _claimed(self, claim: Claim) -> Iterator[tuple[Transaction, Job | None]]:
        with self._store.writing() as transaction:
            job = transaction.lock_series(claim.series_id).job
            is_ours = (job.id, job.claims, job.state) == (
                claim.job_id,
                claim.number,
                State.RUNNING,
            )
            yield transaction, job if is_ours else None


def _count_failure(transaction: Transaction, job: Job, reason: str) -> None:
    job.failures += 1
    if job.failures >= MAX_FAILURES:
        jobs.move(
            transaction,
            job,
            State.FAILED,
            f"{reason} It was tried {job.failures} times.",
        )
    else:
        jobs.move(transaction, job, State.QUEUED, reason)
        transaction.record("requeued", job, reason=reason)
