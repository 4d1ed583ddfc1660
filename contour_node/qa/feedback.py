"""Pairing an approved structure set with the one that we sent, and recording the edits."""

import fcntl
import logging
import math
from contextlib import suppress
from pathlib import Path

from sqlalchemy import delete, select
from sqlalchemy.exc import InterfaceError, OperationalError

from contour_node.dicom.instance import Instance, filed_text
from contour_node.dicom.pairing import frame_of_reference, named_series
from contour_node.evaluation.comparison import Options, compare
from contour_node.evaluation.drawings import Drawing
from contour_node.evaluation.metrics import Agreement
from contour_node.qa.reviews import charts_and_alerts
from contour_node.store.schema import Job, Review
from contour_node.store.states import State
from contour_node.store.store import Store
from contour_node.structures.aliases import Aliases

# Planning systems resample contours on import, so so small a change is not an edit.
UNTOUCHED_MM = 1.5
MAX_TRIES = 3

_log = logging.getLogger(__name__)


class _UnpairedError(Exception):
    """The structure set is sound, and is not an edit of one of ours."""


def review_next(store: Store, aliases: Aliases) -> bool:
    """Whether one was waiting. Doing one twice, after a crash, changes nothing."""
    for path in store.spool.feedback():
        with suppress(FileNotFoundError, BlockingIOError), path.open("rb") as lock:
            # Another worker may have it in hand, or have finished it meanwhile.
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            _try_to_review(store, path, aliases)
            return True
    return False


def _try_to_review(store: Store, path: Path, aliases: Aliases) -> None:
    """The tries are counted in the file's name, so that one which kills the worker counts too."""
    name, *earlier_tries = path.stem.split(".")
    if len(earlier_tries) >= MAX_TRIES:
        aside = path.parent / "set-aside" / f"{name}.dcm"
        aside.parent.mkdir(exist_ok=True)
        store.alert(
            f"A returned structure set could not be reviewed, and is kept as {aside}."
        )
        path.rename(aside)
        return
    trying = path.rename(path.with_stem(f"{path.stem}.tried"))
    try:
        _review(store, trying, aliases)
    except _UnpairedError as error:
        store.record("unpaired", reason=error)
    except (OperationalError, InterfaceError):
        trying.rename(path)  # the queue failed, and not this file
        raise
    except Exception as error:
        _log.error("Cannot review a returned structure set: %s", type(error).__name__)
        return
    trying.unlink()


def _review(store: Store, path: Path, aliases: Aliases) -> None:
    returned = Instance.read(path)
    job, sent_path = _sent_for(store, returned)
    approved = Drawing.read(path)
    # With ours as the reference, all that we sent gets a row, and a removed one is a miss.
    comparisons = compare(
        approved, Drawing.read(sent_path), Options(aliases, UNTOUCHED_MM)
    )
    with store.writing() as transaction:
        transaction.lock_series(job.series_id)
        job = transaction.session.get_one(Job, job.id)
        before = charts_and_alerts(transaction.session)[1]
        transaction.session.execute(delete(Review).filter_by(job_id=job.id))
        verdicts = []
        sent = {
            name: each["made_by"]
            for name, each in job.structures.items()
            if each["volume_cc"]
        }
        for (structure, model), comparison in zip(
            sent.items(), comparisons, strict=True
        ):
            scores, verdict = comparison.agreement, _verdict(comparison.agreement)
            dice = 1.0 if verdict == "accepted" else scores.dice
            distance_mm = (
                scores.hausdorff_mm if math.isfinite(scores.hausdorff_mm) else None
            )
            about = {
                "structure": structure,
                "model": model,
                "scanner": job.scanner,
                "verdict": verdict,
            }
            transaction.session.add(
                Review(job_id=job.id, dice=dice, hausdorff_mm=distance_mm, **about)
            )
            verdicts.append(f"{structure}:{verdict}:{dice:.2f}")
        transaction.record(
            "reviewed", job, rtstruct_uid=returned.uid, structures=verdicts
        )
        for alert in charts_and_alerts(transaction.session)[1]:
            if alert not in before:
                transaction.alert(alert)


def _sent_for(store: Store, returned: Instance) -> tuple[Job, Path]:
    if returned.text("ApprovalStatus") == "REJECTED":
        raise _UnpairedError(f"The structure set {returned.uid} is marked as rejected.")
    in_frame = select(Job).filter_by(
        frame_of_reference_uid=frame_of_reference(returned)
    )
    with store.reading() as session:
        named = named_series(returned)
        pairs = [
            (job, delivery)
            for job in session.scalars(in_frame.order_by(Job.id))
            for delivery in job.deliveries
            if delivery.state == State.DELIVERED
            and job.patient_id == filed_text(returned.header, "PatientID")
        ]
        pairs = [
            (job, delivery)
            for job, delivery in pairs
            if job.series.uid in named or not named
        ]
        if len({job.series_id for job, _ in pairs}) != 1:
            raise _UnpairedError(
                f"The structure set {returned.uid} fits no single result of ours."
            )
        is_ours = any(delivery.rtstruct_uid == returned.uid for _, delivery in pairs)
        if is_ours and returned.text("ApprovalStatus") != "APPROVED":
            raise _UnpairedError(
                f"The structure set {returned.uid} is our own, as it was sent."
            )
        job, delivery = pairs[-1]
        return job, store.spool.result(job.series.key, delivery.rtstruct.name)


def _verdict(scores: Agreement) -> str:
    return (
        "removed"
        if not scores.auto_cc
        else "edited"
        if scores.hausdorff_mm > UNTOUCHED_MM
        else "accepted"
    )
