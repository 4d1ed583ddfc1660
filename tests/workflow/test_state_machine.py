"""The workflow's promises hold on any bad day, and the machine notices a missing rule.

`BAD_DAYS=2000 pytest tests/workflow` searches for longer. It then also has to find each
missing rule by itself, where it is otherwise shown a short day that exposes it.
"""

import os
from dataclasses import replace

import pytest
from hypothesis import Phase, settings
from hypothesis.stateful import run_state_machine_as_test

from contour_node.store.states import LossSign
from contour_node.workflow import (
    backlog,
    completeness,
    corrections,
    delivery,
    jobs,
    losses,
    outbox,
)
from contour_node.workflow.batch import Batch
from tests.support.bad_day import CORRECTIONS, UNREACHABLE, WHOLE, BadDay
from tests.support.nodes import Clock

SEARCHES = "BAD_DAYS" in os.environ
DAYS = settings(
    max_examples=int(os.environ.get("BAD_DAYS", "100")), stateful_step_count=10
)
MOVED = CORRECTIONS[1]


@pytest.fixture(autouse=True)
def _new_wards(tmp_path, monkeypatch):
    monkeypatch.setattr(BadDay, "scratch", tmp_path)
    monkeypatch.setattr(BadDay, "wards", {})


@pytest.fixture
def expect(monkeypatch):
    """Check that a day passes, and fails with `symptom` once a rule is replaced."""

    def live(day):
        machine = BadDay()
        day(machine)
        machine.every_acknowledged_image_is_in_a_job()
        machine.only_the_right_objects_have_left()
        machine.teardown()

    def check(day, symptom, owner, name, replacement):
        live(day)
        monkeypatch.setattr(owner, name, replacement)
        with pytest.raises(AssertionError, match=symptom):
            live(day)
        if SEARCHES:
            search = settings(DAYS, phases=[Phase.generate], report_multiple_bugs=False)
            with pytest.raises(AssertionError):
                run_state_machine_as_test(BadDay, settings=search)

    return check


def test_the_promises_hold():
    run_state_machine_as_test(BadDay, settings=DAYS)


def test_without_comparing_versions_a_correction_gets_the_old_result(expect):
    def day(machine):
        machine.begin(morning="delivered")
        machine.send_corrected(MOVED, WHOLE)

    def all_alike(comparison, _digester):
        digests = {path.name: "the same" for path in comparison.versions}
        return corrections.Findings(digests)

    expect(day, "other content", corrections.Comparison, "run", all_alike)


def test_without_the_digest_a_stale_result_leaves_after_retention(expect):
    def day(machine):
        machine.begin(morning="deleted")
        machine.send_corrected(MOVED, WHOLE)

    def by_uids_alone(transaction, series, findings, conclude=corrections.conclude):
        if findings.series_digest:
            findings = replace(findings, series_digest=series.job.content_digest)
        conclude(transaction, series, findings)

    expect(day, "other content", corrections, "conclude", by_uids_alone)


def test_without_recalls_nobody_learns_of_an_outdated_result(expect):
    def day(machine):
        machine.begin(morning="delivered")
        machine.send_corrected(MOVED, WHOLE)

    expect(day, "nobody was warned", jobs, "recall", lambda *_: False)


def test_if_any_transfer_answers_an_abort_one_repeated_image_lifts_the_hold(expect):
    def day(machine):
        machine.begin()
        machine.abort([0, 1, 2])
        machine.send([0])

    def any_came_after(images, loss):
        return any(brought > loss.revision for brought in images._last_brought.values())

    expect(day, "unanswered", losses._Images, "all_came_after", any_came_after)


def test_if_refusals_do_not_count_a_partial_scan_leaves(expect):
    def day(machine):
        machine.begin()
        machine.send([0, 1, 2], pause=1)
        machine.send_one_that_is_refused([], 3)

    always_answered = losses._ANSWERS | {LossSign.REFUSED: lambda *_: True}
    expect(day, "unanswered", losses, "_ANSWERS", always_answered)


def test_if_aborts_do_not_count_a_partial_scan_leaves(expect):
    def day(machine):
        machine.begin()
        machine.abort([0, 1])

    expect(day, "unanswered", Batch, "break_off", lambda _: None)


def test_without_the_backlog_a_full_disk_lets_a_partial_scan_leave(expect):
    def day(machine):
        machine.begin()
        machine.send([0, 1], pause=1)
        machine.fill_the_disk(0, [2, 3], heals=True)

    def try_once(_backlog, change):
        return backlog._try_change(change)

    expect(day, "unanswered", backlog.Backlog, "write", try_once)


def test_without_counting_files_a_result_leaves_after_one_is_lost(expect):
    def day(machine):
        machine.begin(morning="waiting")
        machine.lose_a_file(3)

    expect(
        day, "file is missing", completeness, "reason_if_files_missing", lambda _: ""
    )


def test_without_checksums_a_damaged_result_leaves(expect):
    def day(machine):
        machine.begin(morning="waiting")
        machine.damage_the_results()

    expect(day, "result is damaged", delivery, "_is_sound", lambda _: True)


def test_if_confirmations_are_forgotten_a_retry_repeats_them(expect):
    def day(machine):
        machine.begin(forwards=True)
        machine.plan_answers(UNREACHABLE, times=1, after=2)
        machine.send(WHOLE)

    def from_the_start(self, attempt, problem, address, finish=outbox.Outbox.finish):
        if problem:
            with self._store.writing() as transaction:
                leased = self._leases.lock_if_latest(transaction, attempt.lease)
                for row in leased.objects:
                    row.state = outbox.State.SENDING
        finish(self, attempt, problem, address)

    expect(day, "repeated a confirmed object", outbox.Outbox, "finish", from_the_start)


def test_on_the_wall_clock_a_step_ends_the_quiet_period(expect):
    def day(machine):
        machine.begin(morning="waiting")
        machine.step_the_clock(3600)

    expect(day, "cut short", Clock, "steady", Clock.wall)
