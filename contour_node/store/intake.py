"""The queue as the listener sees it: series arrive, fall quiet, and become work."""

from collections.abc import Callable
from dataclasses import asdict, dataclass
from pathlib import Path

from sqlalchemy import or_, select, update
from sqlalchemy.exc import IntegrityError

from contour_node.store.schema import Feed, Job, SeriesRow
from contour_node.store.spool import digest_of, key_of
from contour_node.store.states import State
from contour_node.store.store import LEASE_SECONDS, Store, Transaction

# A sender that opens an association for each image may pause between any two of them.
PIECEMEAL_FACTOR = 6
INTERRUPTED = "The transfer was interrupted, so images may be missing: send the series again."
LATE_IMAGES = "Images came after a structure set was sent: do not use that one."


@dataclass(frozen=True)
class Arrival:
    series_uid: str
    called_ae: str
    calling_ae: str
    host: str
    patient_id: str
    modality: str


@dataclass(frozen=True)
class OpenFeed:
    id: int
    series_id: int
    key: str
    opened_at: float


@dataclass(frozen=True)
class Assignment:
    route: str
    template: str
    destinations: list[str]
    priority: int


@dataclass(frozen=True)
class Refusal:
    state: State  # held or ignored
    reason: str


Router = Callable[[SeriesRow, list[Path]], Assignment | Refusal | None]  # None: not yet


class Intake:
    def __init__(self, store: Store, owner: str, quiet_seconds: float) -> None:
        self._store, self._owner, self.quiet_seconds = store, owner, quiet_seconds

    def open_feed(self, arrival: Arrival) -> OpenFeed:
        """Before an association's first image of a series. Nothing is sent while a feed is open."""
        try:
            return self._open_feed(arrival)
        except IntegrityError:  # another listener has just added the series
            return self._open_feed(arrival)

    def close_feed(self, feed: OpenFeed, images_brought: int, is_clean: bool) -> None:
        with self._store.writing() as transaction:
            series = transaction.lock_series(feed.series_id)
            series.feeds = [each for each in series.feeds if each.id != feed.id]
            if is_clean:
                series.clean_from = max(series.clean_from, feed.opened_at)
            else:
                series.broken_at = transaction.now
            self._take_stock(transaction, series, images_brought, is_clean)

    def keep_alive(self, feed_ids: list[int]) -> None:
        if feed_ids:
            with self._store.writing() as transaction:
                mine = update(Feed).where(Feed.id.in_(feed_ids))
                transaction.session.execute(mine.values(alive_at=transaction.now))

    def recover(self) -> None:
        """At start-up. Nothing could arrive while the listener was down, so waits begin again."""
        self.break_abandoned_feeds(also_own=True)
        with self._store.reading() as session:
            known = set(session.scalars(select(SeriesRow.key)))
        for orphan in self._store.spool.arrivals_except(known):
            self.close_feed(self.open_feed(Arrival(**orphan)), 0, is_clean=False)
        with self._store.writing() as transaction:
            waiting = update(SeriesRow).where(SeriesRow.complete_at.is_not(None))
            transaction.session.execute(
                waiting.values(complete_at=transaction.now + SeriesRow.wait_seconds)
            )

    def break_abandoned_feeds(self, also_own: bool = False) -> None:
        is_stale = Feed.alive_at < self._store.clock() - LEASE_SECONDS
        abandoned = select(Feed).where(
            is_stale | (Feed.owner == self._owner) if also_own else is_stale
        )
        with self._store.reading() as session:
            series_ids = {feed.series_id for feed in session.scalars(abandoned)}
        for series_id in series_ids:
            with self._store.writing() as transaction:
                series = transaction.lock_series(series_id)
                own = abandoned.where(Feed.series_id == series_id)
                for feed in transaction.session.scalars(own).all():
                    series.feeds.remove(feed)
                    series.broken_at = transaction.now
                    self._take_stock(transaction, series, 0, is_clean=False)
                if not series.feeds:
                    self._store.spool.drop_unfinished(series.key)

    def settle(self, router: Router) -> None:
        """Move on every series whose wait has run out."""
        now = self._store.clock()
        is_due = or_(SeriesRow.start_at <= now, SeriesRow.complete_at <= now)
        with self._store.reading() as session:
            series_ids = session.scalars(select(SeriesRow.id).where(is_due)).all()
        for series_id in sorted(series_ids):
            with self._store.writing() as transaction:
                self._settle(transaction, transaction.lock_series(series_id), router)

    def _open_feed(self, arrival: Arrival) -> OpenFeed:
        key = key_of(arrival.series_uid, arrival.called_ae)
        self._store.spool.note_arrival(key, asdict(arrival))
        with self._store.writing() as transaction:
            series = transaction.session.scalar(
                select(SeriesRow).filter_by(key=key).with_for_update()
            )
            if series is None:
                series = SeriesRow(
                    key=key,
                    uid=arrival.series_uid,
                    called_ae=arrival.called_ae,
                    patient_id=arrival.patient_id,
                    modality=arrival.modality,
                )
                transaction.session.add(series)
                add_job(transaction, series)
            elif not series.job.deliveries:
                transaction.move(series.job, State.RECEIVING)  # this voids a running claim
            series.calling_ae, series.host = arrival.calling_ae, arrival.host
            series.start_at = series.complete_at = None
            series.is_complete = series.is_released = False
            series.feeds.append(feed := Feed(owner=self._owner, alive_at=transaction.now))
            transaction.session.flush()
            return OpenFeed(feed.id, series.id, key, transaction.now)

    def _take_stock(
        self, transaction: Transaction, series: SeriesRow, images_brought: int, is_clean: bool
    ) -> None:
        images, job = self._store.spool.images(series.key), series.job
        if not is_clean:
            transaction.record("interrupted", job, peer=_peer(series), instances=len(images))
        is_current = job.state in (State.SENDING, State.DELIVERED) and (
            job.images_digest == digest_of(images)
        )
        if is_current and (job.has_left_the_node or not series.is_broken):
            series.broken_at = None
            if is_clean:
                deliver_again(transaction, job)
                transaction.record("repeated", job, peer=_peer(series))
        elif is_clean or not job.has_left_the_node or job.images_digest != digest_of(images):
            if job.has_left_the_node and len(images) > job.instances:
                transaction.alert(LATE_IMAGES, job)
            job = start_over(transaction, job, "The series was sent again, or images were added.")
        job.instances = len(images)
        series.is_complete = False
        if not series.feeds:
            came_whole = images_brought >= len(images)
            series.wait_seconds = self.quiet_seconds * (1 if came_whole else PIECEMEAL_FACTOR)
            series.complete_at = transaction.now + series.wait_seconds
            at_once = series.is_broken or (came_whole and images_brought > 1)
            series.start_at = transaction.now + (0 if at_once else self.quiet_seconds)

    def _settle(self, transaction: Transaction, series: SeriesRow, router: Router) -> None:
        if series.complete_at is None or (series.start_at or 0) > transaction.now:
            return  # more images have come since
        series.start_at = None
        if series.complete_at <= transaction.now:
            series.complete_at, series.is_complete = None, True
        job = series.job
        if job.state != State.RECEIVING:
            return
        _announce(transaction, job)
        outcome: Assignment | Refusal | None
        images = self._store.spool.images(series.key)
        if series.is_broken:
            outcome = Refusal(State.HELD, INTERRUPTED)
        elif not images or (len(images) < _known_count(series) and not series.is_released):
            outcome = Refusal(
                State.HELD, "Earlier images are no longer here: send the whole series."
            )
        elif job.reason:  # the worker's early verdict, and nothing has come to change it
            outcome = Refusal(State.HELD, job.reason)
        else:
            outcome = router(series, images)
        if isinstance(outcome, Assignment):
            queue(transaction, job, outcome)
        elif outcome and (series.is_complete or series.is_broken):
            transaction.move(job, outcome.state, outcome.reason)


def add_job(transaction: Transaction, series: SeriesRow) -> Job:
    series.jobs.append(job := Job(created_at=transaction.now, updated_at=transaction.now))
    transaction.session.flush()
    return job


def queue(transaction: Transaction, job: Job, assignment: Assignment) -> None:
    job.route, job.template = assignment.route, assignment.template
    job.destinations, job.priority = assignment.destinations, assignment.priority
    job.failures = 0
    transaction.move(job, State.QUEUED)


def start_over(transaction: Transaction, job: Job, reason: str) -> Job:
    """A result that a destination may have stays on record, and a new job replaces it."""
    if not job.has_left_the_node:
        job.deliveries.clear()
        transaction.move(job, State.RECEIVING)
        return job
    for delivery in job.deliveries:
        if delivery.state == State.SENDING:
            delivery.state = State.SUPERSEDED
    transaction.move(job, State.SUPERSEDED, f"{reason} A new job replaces this result.")
    return add_job(transaction, job.series)


def deliver_again(transaction: Transaction, job: Job) -> None:
    """The stored files go out again, under the same UIDs."""
    if again := [each for each in job.deliveries if each.state == State.DELIVERED]:
        for delivery in again:
            delivery.state, delivery.due_at, delivery.first_tried_at = State.SENDING, 0, None
        transaction.move(job, State.SENDING)


def _announce(transaction: Transaction, job: Job) -> None:
    if job.instances != job.announced:
        series = job.series
        transaction.record(
            "extended" if job.announced else "received",
            job,
            peer=_peer(series),
            called_ae=series.called_ae,
            modality=series.modality,
            instances=job.instances,
        )
        job.announced = job.instances


def _peer(series: SeriesRow) -> str:
    return f"{series.calling_ae}@{series.host}"


def _known_count(series: SeriesRow) -> int:
    """The most images that a structure set which left the node was made from."""
    return max((job.instances for job in series.jobs if job.has_left_the_node), default=0)
