"""The queue as the sender sees it: one delivery for each destination, retried until it is done."""

from collections.abc import Collection
from dataclasses import dataclass
from enum import Enum, auto
from pathlib import Path

from sqlalchemy import Select, select, update

from contour_node.store.intake import start_over
from contour_node.store.schema import Delivery, Job, SeriesRow
from contour_node.store.spool import digest_of
from contour_node.store.states import State
from contour_node.store.store import LEASE_SECONDS, Store, Transaction

MAX_BACKOFF_SECONDS = 30
UNKNOWN_DESTINATION = "The destination {} is no longer configured."


class Outcome(Enum):
    STORED = auto()
    UNREACHED = auto()  # the result was certainly not sent
    UNCONFIRMED = auto()  # it was, and no success came back
    ALTERED = auto()  # the peer stored it with a warning, so sending again would not help


@dataclass(frozen=True)
class Parcel:
    delivery_id: int
    series_id: int
    attempt: int
    files: list[Path]


class Outbox:
    def __init__(self, store: Store, owner: str, give_up_hours: float) -> None:
        self._store, self._owner, self.give_up_hours = store, owner, give_up_hours

    def claim(self, destination: str) -> Parcel | None:
        due = _waiting().where(
            Delivery.destination == destination,
            Delivery.due_at <= self._store.clock(),
            SeriesRow.is_complete,
        )
        with self._store.reading() as session:
            if session.scalar(due.limit(1)) is None:
                return None
        first = due.order_by(Job.priority.desc(), Delivery.due_at, Delivery.id).limit(1)
        with self._store.writing() as transaction:
            delivery = transaction.session.scalar(first.with_for_update(skip_locked=True))
            if delivery is None or not self._is_current(transaction, delivery.job):
                return None
            delivery.attempts += 1
            delivery.exposures += 1
            delivery.first_tried_at = delivery.first_tried_at or transaction.now
            delivery.owner, delivery.due_at = self._owner, transaction.now + LEASE_SECONDS
            folder = self._store.spool.folder(delivery.job.series.key)
            files = [folder / name for name in delivery.files]
            return Parcel(delivery.id, delivery.job.series_id, delivery.attempts, files)

    def keep_alive(self, parcel: Parcel) -> None:
        with self._store.writing() as transaction:
            mine = update(Delivery).filter_by(
                id=parcel.delivery_id, attempts=parcel.attempt, owner=self._owner
            )
            transaction.session.execute(mine.values(due_at=transaction.now + LEASE_SECONDS))

    def recover(self) -> None:
        """At start-up: what this sender was sending when it died is due again at once."""
        with self._store.writing() as transaction:
            mine = update(Delivery).filter_by(state=State.SENDING, owner=self._owner)
            transaction.session.execute(mine.values(due_at=0, owner=""))

    def finish(self, parcel: Parcel, outcome: Outcome, reason: str, peer: str) -> None:
        with self._store.writing() as transaction:
            transaction.lock_series(parcel.series_id)
            delivery = transaction.session.get_one(Delivery, parcel.delivery_id)
            job, is_latest = delivery.job, delivery.attempts == parcel.attempt
            details = {"destination": delivery.destination, "peer": peer}
            details["rtstruct_uid"] = delivery.rtstruct_uid
            delivery.exposures -= outcome == Outcome.UNREACHED
            if is_latest:
                delivery.owner = ""
            if outcome == Outcome.STORED:
                delivery.state, delivery.reason = State.DELIVERED, ""
                seconds = transaction.now - job.created_at
                transaction.record("delivered", job, **details, total_s=seconds)
            elif is_latest and delivery.state == State.SENDING:
                if reason != delivery.reason:  # a long outage is one line, not one for each try
                    transaction.record("undelivered", job, **details, reason=reason)
                self._put_off(delivery, outcome, reason, transaction.now)
            conclude(transaction, job)

    def fail_unknown(self, destinations: Collection[str]) -> None:
        """No thread serves a destination that has been taken out of the INI."""
        unknown = _waiting().where(Delivery.destination.not_in(destinations))
        with self._store.writing() as transaction:
            for each in transaction.session.scalars(
                unknown.with_for_update(skip_locked=True)
            ).all():
                each.state = State.FAILED
                each.reason = UNKNOWN_DESTINATION.format(each.destination)
                conclude(transaction, each.job)

    def _put_off(self, delivery: Delivery, outcome: Outcome, reason: str, now: float) -> None:
        delivery.reason = reason
        delivery.due_at = now + min(2 ** min(delivery.attempts - 1, 10), MAX_BACKOFF_SECONDS)
        if outcome == Outcome.ALTERED:
            delivery.state = State.HELD
        elif now - (delivery.first_tried_at or now) > self.give_up_hours * 3600:
            delivery.state = State.FAILED
            delivery.reason += f" It was tried for {self.give_up_hours:g} hours."

    def _is_current(self, transaction: Transaction, job: Job) -> bool:
        """The last look before sending: the spool must hold what the result was made from."""
        images = self._store.spool.images(job.series.key)
        if not images or digest_of(images) == job.images_digest:
            return True
        start_over(transaction, job, "The images have changed.").instances = len(images)
        job.series.complete_at = transaction.now
        return False


def conclude(transaction: Transaction, job: Job) -> None:
    """A job that is sending is as far as its deliveries are."""
    if job.state == State.SENDING:
        states = {delivery.state for delivery in job.deliveries}
        state = next(
            s for s in (State.SENDING, State.FAILED, State.HELD, State.DELIVERED) if s in states
        )
        transaction.move(job, state, " ".join(filter(None, (d.reason for d in job.deliveries))))


def _waiting() -> Select[Delivery]:
    return select(Delivery).join(Job).join(SeriesRow).where(Delivery.state == State.SENDING)
