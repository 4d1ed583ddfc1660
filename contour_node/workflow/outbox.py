"""The queue as the sender sees it: one delivery for each destination, object by object."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from sqlalchemy import Select, select, update

from contour_node.store.schema import Delivery, Job, OutgoingRow, SeriesRow
from contour_node.store.spool import key_in
from contour_node.store.states import Kind, Phase, State
from contour_node.store.store import LEASE_SECONDS, Store, Transaction
from contour_node.workflow import completeness, jobs
from contour_node.workflow.answers import Answer, Verdict, state_after
from contour_node.workflow.backlog import is_anything_unrecorded

MAX_BACKOFF_SECONDS = 30
UNKNOWN_DESTINATION = "The destination {} is no longer configured."


@dataclass(frozen=True)
class Outgoing:
    id: int
    kind: Kind
    path: Path
    may_have_it: bool  # from an earlier attempt


@dataclass(frozen=True)
class Attempt:
    delivery_id: int
    series_id: int
    revision: int  # of the series
    number: int
    objects: list[Outgoing]  # those that the destination has not answered for good
    rtstruct: Path
    images: list[Path]  # all that were acknowledged and should still be here


class Outbox:
    def __init__(self, store: Store, owner: str, give_up_hours: float) -> None:
        self._store = store
        self._owner = owner
        self.give_up_hours = give_up_hours

    def claim(self, destination: str) -> Attempt | None:
        due = _waiting().where(
            Delivery.destination == destination,
            Delivery.due_at <= self._store.clock.steady(),
            Job.state == State.SENDING,
            SeriesRow.phase == Phase.COMPLETE,
        )
        with self._store.reading() as session:
            if session.scalar(due.limit(1)) is None or is_anything_unrecorded(
                self._store
            ):
                return None
        first = due.order_by(Job.priority.desc(), Delivery.due_at, Delivery.id).limit(1)
        with self._store.writing() as transaction:
            delivery = transaction.session.scalar(
                first.with_for_update(skip_locked=True)
            )
            if delivery is None:
                return None
            delivery.attempts += 1
            delivery.first_tried_at = delivery.first_tried_at or transaction.now
            delivery.owner = self._owner
            delivery.due_at = transaction.now + LEASE_SECONDS
            return self._attempt_at(delivery)

    def keep_alive(self, attempt: Attempt) -> None:
        with self._store.writing() as transaction:
            mine = update(Delivery).filter_by(
                id=attempt.delivery_id, attempts=attempt.number, owner=self._owner
            )
            transaction.session.execute(
                mine.values(due_at=transaction.now + LEASE_SECONDS)
            )

    def recover(self) -> None:
        """At start-up: what this sender was sending when it died is due again at once.

        So is whatever was put off by a clock that was wrong when the machine last started.
        """
        with self._store.writing() as transaction:
            is_too_late = Delivery.due_at > transaction.now + LEASE_SECONDS
            stalled = update(Delivery).where(
                Delivery.state == State.SENDING,
                (Delivery.owner == self._owner) | is_too_late,
            )
            transaction.session.execute(stalled.values(due_at=0, owner=""))

    def clear_to_send(self, attempt: Attempt, outgoing: Outgoing) -> bool:
        """The last look. If it returns True, the queue counts the object as having left."""
        with self._delivery_of(attempt) as (transaction, delivery):
            if not (delivery and _is_current(delivery, attempt)):
                return False
            if delivery.job.series.phase != Phase.COMPLETE or is_anything_unrecorded(
                self._store
            ):
                return False
            if outgoing.kind == Kind.IMAGE:
                delivery.has_forwarded = True
            else:
                delivery.is_exposed = True
                transaction.session.get_one(
                    OutgoingRow, outgoing.id
                ).is_unconfirmed = True
            return True

    def note(
        self, attempt: Attempt, outgoing: Outgoing, answer: Answer, alerts: bool
    ) -> bool:
        """Records the answer to one object. Returns whether the attempt may go on."""
        with self._delivery_of(attempt) as (transaction, delivery):
            if delivery is None or delivery.attempts != attempt.number:
                return False
            row = transaction.session.get_one(OutgoingRow, outgoing.id)
            row.state = state_after(answer.verdict, outgoing.kind, outgoing.may_have_it)
            row.is_unconfirmed = outgoing.may_have_it
            if outgoing.kind != Kind.IMAGE:
                delivery.is_exposed = any(map(_may_be_exposed, delivery.objects))
            if answer.verdict == Verdict.WARNED or row.state == State.FAILED:
                _report(transaction, delivery, row, answer, alerts)
            return _is_current(delivery, attempt)

    def finish(self, attempt: Attempt, problem: str, address: str) -> None:
        """`problem` is why the attempt stopped before its last object."""
        with self._delivery_of(attempt) as (transaction, delivery):
            if delivery is None or delivery.attempts != attempt.number:
                return
            job = delivery.job
            details = {
                "destination": delivery.destination,
                "peer": address,
                "rtstruct_uid": delivery.rtstruct_uid,
            }
            earlier_reason = delivery.reason
            delivery.owner = ""
            if delivery.state == State.SENDING:
                self._end_or_put_off(delivery, problem, transaction.now)

            rtstruct = delivery.rtstruct
            was_sent_now = any(each.id == rtstruct.id for each in attempt.objects)
            is_news = was_sent_now or delivery.state == State.DELIVERED
            if rtstruct.state == State.DELIVERED and is_news:
                seconds = transaction.wall_time - job.created_at
                transaction.record("delivered", job, **details, total_s=seconds)
            # A long outage is one line, and not one for each try.
            if delivery.reason not in ("", earlier_reason):
                transaction.record(
                    "undelivered", job, **details, reason=delivery.reason
                )
            _update_job(transaction, delivery)

    def hold_delivery(self, attempt: Attempt, reason: str) -> None:
        with self._delivery_of(attempt) as (transaction, delivery):
            if delivery and _is_current(delivery, attempt):
                delivery.state = State.HELD
                delivery.reason = reason
                _update_job(transaction, delivery)

    def hold_job(self, attempt: Attempt, reason: str) -> None:
        with self._delivery_of(attempt) as (transaction, delivery):
            if delivery and _is_current(delivery, attempt):
                delivery.owner = ""
                delivery.due_at = 0
                # Images that are being sent again may have taken the place of these files.
                if delivery.job.series.revision == attempt.revision:
                    jobs.hold_result(transaction, delivery.job, reason)

    def fail_unknown(self, destinations: Collection[str]) -> None:
        """No thread serves a destination that has been taken out of the INI."""
        unknown = _waiting().where(Delivery.destination.not_in(destinations))
        with self._store.writing() as transaction:
            found = transaction.session.scalars(
                unknown.with_for_update(skip_locked=True)
            )
            for delivery in found.all():
                delivery.state = State.FAILED
                delivery.reason = UNKNOWN_DESTINATION.format(delivery.destination)
                _update_job(transaction, delivery)

    def _attempt_at(self, delivery: Delivery) -> Attempt:
        spool, series = self._store.spool, delivery.job.series
        images = completeness.image_paths(spool, series)
        image_of_key = {key_in(path.name): path for path in images}

        def path_of(row: OutgoingRow) -> Path:
            if row.kind == Kind.IMAGE:
                return image_of_key.get(
                    row.name, spool.image_folder(series.key) / row.name
                )
            return spool.result(series.key, row.name)

        objects = [
            Outgoing(row.id, row.kind, path_of(row), row.is_unconfirmed)
            for row in delivery.objects
            if row.state == State.SENDING
        ]
        rtstruct = path_of(delivery.rtstruct)
        return Attempt(
            delivery.id,
            series.id,
            series.revision,
            delivery.attempts,
            objects,
            rtstruct,
            images,
        )

    def _end_or_put_off(self, delivery: Delivery, problem: str, now: float) -> None:
        reasons = {row.kind: row.reason for row in delivery.objects if row.reason}
        problems = [*reasons.values(), *filter(None, [problem])]
        delivery.reason = (
            f"{delivery.destination}: {'; '.join(problems)}." if problems else ""
        )
        states = {row.state for row in delivery.objects}
        if State.SENDING in states:
            backoff_seconds = min(
                2 ** min(delivery.attempts - 1, 10), MAX_BACKOFF_SECONDS
            )
            delivery.due_at = now + backoff_seconds if problem else now
            if (
                problem
                and now - (delivery.first_tried_at or now) > self.give_up_hours * 3600
            ):
                delivery.state = State.FAILED
                delivery.reason += f" It was tried for {self.give_up_hours:g} hours."
        elif delivery.rtstruct.state == State.FAILED:
            delivery.state = State.FAILED
        else:
            delivery.state = State.HELD if State.HELD in states else State.DELIVERED

    @contextmanager
    def _delivery_of(
        self, attempt: Attempt
    ) -> Iterator[tuple[Transaction, Delivery | None]]:
        """None, if its job has started over before anything left."""
        with self._store.writing() as transaction:
            transaction.lock_series(attempt.series_id)
            yield transaction, transaction.session.get(Delivery, attempt.delivery_id)


def _waiting() -> Select[Delivery]:
    return (
        select(Delivery)
        .join(Job)
        .join(SeriesRow)
        .where(Delivery.state == State.SENDING)
    )


def _is_current(delivery: Delivery, attempt: Attempt) -> bool:
    is_sending = delivery.state == delivery.job.state == State.SENDING
    return is_sending and delivery.attempts == attempt.number


def _may_be_exposed(row: OutgoingRow) -> bool:
    has_it = row.state in (State.DELIVERED, State.HELD)
    return row.kind != Kind.IMAGE and (has_it or row.is_unconfirmed)


def _report(
    transaction: Transaction,
    delivery: Delivery,
    row: OutgoingRow,
    answer: Answer,
    alerts: bool,
) -> None:
    """The peer's comment may name the patient, so it stays out of the alert."""
    what = "an image" if row.kind == Kind.IMAGE else f"the {row.kind}"
    is_warning = answer.verdict == Verdict.WARNED
    did = f"stored {what} with a warning" if is_warning else f"refused {what}"
    row.reason = f"the peer {did}, {answer.text}"
    job = delivery.job
    event = "warned" if is_warning else "rejected"
    transaction.record(event, job, destination=delivery.destination, reason=row.reason)
    if alerts:
        transaction.alert(
            f"{delivery.destination} {did}: see `contour-node jobs show`.", job
        )


def _update_job(transaction: Transaction, delivery: Delivery) -> None:
    if delivery.job.state == State.SENDING:
        jobs.follow_deliveries(transaction, delivery.job)
        jobs.report_setback(transaction, delivery)
