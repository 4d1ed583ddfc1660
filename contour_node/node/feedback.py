"""Pairing an approved structure set with the one that we sent, and recording the edits."""

import math
from pathlib import Path

from sqlalchemy import delete, select

from contour_node.errors import ContourNodeError
from contour_node.evaluation.comparison import Options, compare
from contour_node.evaluation.drawings import Drawing
from contour_node.evaluation.metrics import Agreement
from contour_node.imaging.image import Image, holding_on_damage
from contour_node.rt.pairing import frame_of_reference, named_series
from contour_node.store.reviews import charts_and_alerts
from contour_node.store.schema import Delivery, Job, Review
from contour_node.store.states import State
from contour_node.store.store import Store
from contour_node.structures.aliases import Aliases

# Planning systems resample contours on import, so so small a change is not an edit.
UNTOUCHED_MM = 1.5


def review_next(store: Store, aliases: Aliases) -> bool:
    """Whether one was waiting. Doing one twice, after a crash, changes nothing."""
    path = next(iter(store.spool.feedback()), None)
    if path is None:
        return False
    try:
        with holding_on_damage("The structure set cannot be read"):
            _review(store, path, aliases)
    except ContourNodeError as error:
        if path.exists():  # else another worker has done it meanwhile
            store.record("unpaired", reason=error)
    path.unlink(missing_ok=True)
    return True


def _review(store: Store, path: Path, aliases: Aliases) -> None:
    approved, returned = Drawing.read(path), Image.read(path)
    job, delivery = _sent_for(store, returned)
    sent_path = store.spool.folder(job.series.key) / delivery.rtstruct_file
    # With ours as the reference, all that we sent gets a row, and a removed one is a miss.
    comparisons = compare(approved, Drawing.read(sent_path), Options(aliases, UNTOUCHED_MM))
    with store.writing() as transaction:
        transaction.lock_series(job.series_id)
        job = transaction.session.get_one(Job, job.id)
        before = charts_and_alerts(transaction.session)[1]
        transaction.session.execute(delete(Review).filter_by(job_id=job.id))
        verdicts = []
        sent = {name: each["made_by"] for name, each in job.structures.items() if each["volume_cc"]}
        for (structure, model), comparison in zip(sent.items(), comparisons, strict=True):
            scores, verdict = comparison.agreement, _verdict(comparison.agreement)
            dice = 1.0 if verdict == "accepted" else scores.dice
            distance_mm = scores.hausdorff_mm if math.isfinite(scores.hausdorff_mm) else None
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
        transaction.record("reviewed", job, rtstruct_uid=returned.uid, structures=verdicts)
        for alert in charts_and_alerts(transaction.session)[1]:
            if alert not in before:
                transaction.alert(alert)


def _sent_for(store: Store, returned: Image) -> tuple[Job, Delivery]:
    if returned.text("ApprovalStatus") == "REJECTED":
        raise ContourNodeError(f"The structure set {returned.uid} is marked as rejected.")
    in_frame = select(Job).filter_by(frame_of_reference_uid=frame_of_reference(returned))
    with store.reading() as session:
        named = named_series(returned)
        pairs = [
            (job, delivery)
            for job in session.scalars(in_frame.order_by(Job.id))
            for delivery in job.deliveries
            if delivery.state == State.DELIVERED
            and job.series.patient_id == returned.text("PatientID")
        ]
        pairs = [(job, delivery) for job, delivery in pairs if job.series.uid in named or not named]
    if len({job.series_id for job, _ in pairs}) != 1:
        raise ContourNodeError(f"The structure set {returned.uid} fits no single result of ours.")
    if returned.text("ApprovalStatus") != "APPROVED" and returned.uid in (
        d.rtstruct_uid for _, d in pairs
    ):
        raise ContourNodeError(f"The structure set {returned.uid} is our own, as it was sent.")
    return pairs[-1]


def _verdict(scores: Agreement) -> str:
    return (
        "removed"
        if not scores.auto_cc
        else "edited"
        if scores.hausdorff_mm > UNTOUCHED_MM
        else "accepted"
    )
