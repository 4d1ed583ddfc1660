"""Moving each series on when its time has come: comparing it, routing it, calling it complete.

Each step reads what it needs, works on the files outside any transaction, and then records the
outcome unless the series has changed meanwhile. One series' fault stops no other.
"""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from sqlalchemy import select

from contour_node.config.routing import Candidate, choose_route
from contour_node.config.settings import Settings
from contour_node.dicom.instance import Instance, holding_on_damage
from contour_node.errors import HoldError
from contour_node.store.schema import Job, SeriesRow
from contour_node.store.states import Phase, State
from contour_node.store.store import STORE_FAILURES, Store, Transaction
from contour_node.workflow import completeness, identity, jobs, losses, repeats
from contour_node.workflow.backlog import Backlog
from contour_node.workflow.identity import Comparison, Digester
from contour_node.workflow.jobs import Assignment
from contour_node.workflow.phases import Event, advance

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Refusal:
    state: State  # held or ignored
    reason: str


class Settling:
    def __init__(self, store: Store, backlog: Backlog, digester: Digester) -> None:
        self._store = store
        self._backlog = backlog
        self._digester = digester

    def compare(self, settings: Settings) -> None:
        """Decoding images takes time, so this is a sweep of its own."""
        self._each_due([Phase.COMPARING], self._compare, settings)

    def settle(self, settings: Settings) -> None:
        self._backlog.catch_up()
        self._each_due([Phase.ROUTING, Phase.WAITING], self._settle, settings)

    def _each_due(
        self,
        phases: list[Phase],
        step: Callable[[int, Settings], None],
        settings: Settings,
    ) -> None:
        is_due = SeriesRow.due_at <= self._store.clock.steady()
        due = select(SeriesRow.id, SeriesRow.revision).where(
            is_due, SeriesRow.phase.in_(phases)
        )
        with self._store.reading() as session:
            found = sorted(session.execute(due).all())
        for series_id, revision in found:
            try:
                step(series_id, settings)
            except STORE_FAILURES as error:
                _log.error("Cannot work on the queue: %s", type(error).__name__)
            except HoldError as error:
                self._set_aside(series_id, revision, str(error))
            except Exception as error:
                _log.exception("Cannot settle series %s", series_id)
                reason = f"Examining the series failed with {type(error).__name__}."
                self._set_aside(series_id, revision, reason)

    def _compare(self, series_id: int, settings: Settings) -> None:
        with self._store.reading() as session:
            seen = session.get_one(SeriesRow, series_id)
            comparison = Comparison.plan(
                self._store.spool, seen, settings.routing_keywords
            )
            paths = completeness.image_paths(self._store.spool, seen)
        if seen.phase != Phase.COMPARING:
            return
        findings = comparison.run(self._digester)
        missing = completeness.missing_files(paths)
        with self._unless_changed(seen.id, seen.revision) as (transaction, series):
            if not series:
                return
            identity.conclude(transaction, series, findings)
            losses.drop_answered(series)
            if series.job.deliveries:
                repeats.reconsider_result(transaction, series, missing, settings)
            series.is_resent = False
            advance(series, Event.COMPARED)
            # Under the lock, since a transfer that begins later may store these names again.
            self._store.spool.keep_only(
                series.key, {image.file for image in series.images}
            )

    def _settle(self, series_id: int, settings: Settings) -> None:
        with self._store.reading() as session:
            seen = session.get_one(SeriesRow, series_id)
            needs_route = seen.job.state == State.RECEIVING and not seen.job.reason
            objection = completeness.objection(seen) if needs_route else ""
            paths = (
                completeness.image_paths(self._store.spool, seen) if needs_route else []
            )
        if seen.phase != Phase.ROUTING and not self._is_quiet(seen):
            return
        outcome: Assignment | Refusal | None = None
        if objection := objection or completeness.missing_files(paths):
            outcome = Refusal(State.HELD, objection)
        elif needs_route:
            outcome = route(settings, seen, paths)
        with self._unless_changed(seen.id, seen.revision) as (transaction, series):
            if not series:
                return
            if series.phase == Phase.ROUTING:
                advance(series, Event.ROUTED)
            if self._is_quiet(series):
                advance(series, Event.FELL_QUIET)
            if series.job.state == State.RECEIVING:
                _act_on(transaction, series, outcome, settings)

    def _is_quiet(self, series: SeriesRow) -> bool:
        has_waited = (
            series.phase == Phase.WAITING
            and series.quiet_at <= self._store.clock.steady()
        )
        return has_waited and self._backlog.knows_all_about(series)

    def _set_aside(self, series_id: int, revision: int, reason: str) -> None:
        with self._unless_changed(series_id, revision) as (transaction, series):
            if series:
                completeness.reopen(transaction, series)
                jobs.hold_result(transaction, series.job, reason)
                advance(series, Event.SET_ASIDE)

    @contextmanager
    def _unless_changed(
        self, series_id: int, revision: int
    ) -> Iterator[tuple[Transaction, SeriesRow | None]]:
        with self._store.writing() as transaction:
            series = transaction.lock_series(series_id)
            yield transaction, series if series.revision == revision else None


def route(
    settings: Settings, series: SeriesRow, paths: list[Path]
) -> Assignment | Refusal:
    """By the first image that is not a localizer."""
    try:
        with holding_on_damage("The series cannot be routed"):
            slices = (
                image for image in map(Instance.read, paths) if not image.is_localizer
            )
            image = next(slices, None) or Instance.read(paths[0])
            candidate = Candidate(series.called_ae, series.calling_ae, image)
            chosen = choose_route(settings.routes, candidate)
    except HoldError as error:
        return Refusal(State.HELD, str(error))
    if isinstance(chosen, str):
        return Refusal(State.IGNORED, chosen)
    keys = chosen.keys
    return Assignment(
        chosen.name, keys.template, list(keys.destinations), keys.priority
    )


def _act_on(
    transaction: Transaction,
    series: SeriesRow,
    outcome: Assignment | Refusal | None,
    settings: Settings,
) -> None:
    job, is_complete = series.job, series.phase == Phase.COMPLETE
    _announce(transaction, job)
    if job.reason:  # the worker's early verdict, and nothing has come to change it
        outcome = Refusal(State.HELD, job.reason)
    if isinstance(outcome, Assignment):
        # An archive that forwards as it receives does not know the count yet.
        if is_complete or not settings.source_to_ask(
            series.count_source, series.calling_ae
        ):
            jobs.queue(transaction, job, outcome)
    elif outcome and (
        is_complete or series.losses
    ):  # else more images may yet change it
        jobs.move(transaction, job, outcome.state, outcome.reason)


def _announce(transaction: Transaction, job: Job) -> None:
    series = job.series
    job.instances = len(series.current_images)
    if job.instances != job.announced:
        transaction.record(
            "extended" if job.announced else "received",
            job,
            peer=series.peer,
            called_ae=series.called_ae,
            modality=series.modality,
            instances=job.instances,
        )
        job.announced = job.instances
