"""One input never stops the rest."""

import sqlite3
import sys
from contextlib import closing, suppress

import pytest

from contour_node.dicom import content, parsing
from contour_node.dicom.export import write_series
from contour_node.qa import feedback
from contour_node.store.database import SQLITE_FILE
from contour_node.workflow import operations, settling
from tests.support.nodes import QUIET
from tests.support.phantoms import claim_huge_length, edit, enhanced, phantom


@pytest.fixture
def sound_files(tmp_path):
    return write_series(phantom(), tmp_path / "sound")


@pytest.mark.parametrize("poison", ["length", "frames", "exception"])
def test_a_series_that_cannot_be_routed_is_held_alone(
    node, ct_files, sound_files, tmp_path, monkeypatch, poison
):
    def route(settings, series, paths, real=settling.route):
        if poison == "exception" and series.id == 1:
            raise MemoryError
        return real(settings, series, paths)

    monkeypatch.setattr(settling, "route", route)
    if poison == "length":
        claim_huge_length(ct_files[0])
    elif poison == "frames":
        ct_files = [enhanced(ct_files, tmp_path / "enhanced.dcm")]
        edit(ct_files[0], NumberOfFrames=400_000)
    node.push(ct_files)
    node.push(sound_files)
    node.advance(QUIET)
    assert node.states() == ["held", "delivered"]
    assert node.alerts() == ["Job 1 is held: see `contour-node jobs show`."]


def test_no_file_is_parsed_while_the_queue_is_locked(node, tps, ct_files, monkeypatch):
    was_free = []

    def read_partial(*arguments, real=parsing.read_partial, **options):
        with closing(sqlite3.connect(node.data_dir / SQLITE_FILE, timeout=0)) as other:
            other.execute("BEGIN IMMEDIATE")  # raises if a write is under way
        was_free.append(True)
        return real(*arguments, **options)

    monkeypatch.setattr(parsing, "read_partial", read_partial)
    node.push(ct_files)
    node.advance(QUIET)
    assert (node.states(), len(was_free)) == (["delivered"], 1 + 12)


def test_a_decoder_that_ends_its_process_costs_only_its_own_series(
    node, tps, ct_files, sound_files, monkeypatch
):
    node.push(ct_files)
    edit(ct_files[0], SeriesDescription="again")
    node.push(ct_files)
    node.push(sound_files)
    crash = [sys.executable, "-c", "import os; os.kill(os.getpid(), 9)"]
    monkeypatch.setattr(content, "module_command", lambda _: crash)
    node.advance(QUIET)
    assert node.states() == ["held", "delivered"]
    monkeypatch.undo()
    operations.retry(node.store, 1, "me")
    node.advance(QUIET)
    assert node.states() == ["delivered"] * 2


@pytest.mark.parametrize(
    "death", [MemoryError, SystemExit], ids=["fails", "kills the worker"]
)
def test_a_returned_structure_set_that_keeps_failing_is_set_aside(
    node, monkeypatch, death
):
    reviewed = []

    def review(_store, path, _aliases):
        if path.read_bytes() == b"poison":
            raise death
        reviewed.append(path)

    monkeypatch.setattr(feedback, "record_edits", review)
    for returned in (b"poison", b"sound"):
        node.store.spool.add_feedback([returned])
    for _ in range(feedback.MAX_TRIES + 2):
        with suppress(SystemExit):
            feedback.review_next(node.store, node.settings.aliases)
    assert (len(reviewed), node.store.spool.feedback()) == (1, [])
    (kept,) = node.data_dir.rglob("set-aside/*")
    (alert,) = node.alerts()
    assert str(kept) in alert
