"""A queue with a long past, and one job's way through it."""

from unittest.mock import patch

from sqlalchemy import insert

from contour_node.config.loading import load_settings
from contour_node.store.audit_file import export_audit
from contour_node.store.blanks import Blanks
from contour_node.store.listing import JobFilter, list_jobs
from contour_node.store.schema import Delivery, Job, OutgoingRow, SeriesRow
from contour_node.store.states import ObjectKind, Phase, State
from contour_node.workflow import settling
from contour_node.workflow.answers import Answer, Verdict
from contour_node.workflow.intake import Intake
from contour_node.workflow.jobs import Assignment
from contour_node.workflow.outbox import Outbox
from contour_node.workflow.retention import delete_old_images
from contour_node.workflow.transfers import Arrival, StoredImage, Transfer
from contour_node.workflow.work import Origin, Work

_SETTINGS = load_settings(None)
_FIRST_PAST_ID = 1_000_000  # above the ids of a test's own rows


def add_past_jobs(store, count):
    """Add delivered jobs, each with a series and a delivery, without the workflow."""
    row_ids = range(_FIRST_PAST_ID, _FIRST_PAST_ID + count)
    with store.engine.begin() as connection:
        series = [_past_series(row_id) for row_id in row_ids]
        connection.execute(insert(SeriesRow), series)
        jobs = [_past_job(row_id) for row_id in row_ids]
        connection.execute(insert(Job), jobs)
        deliveries = [_past_delivery(row_id) for row_id in row_ids]
        connection.execute(insert(Delivery), deliveries)


def _past_series(row_id):
    return {
        "id": row_id,
        "key": str(row_id),
        "uid": str(row_id),
        "called_ae": "CONTOUR",
        "modality": "CT",
        "phase": Phase.COMPLETE,
    }


def _past_job(row_id):
    return {
        "id": row_id,
        "series_id": row_id,
        "patient_id": "ID",
        "state": State.DELIVERED,
        "created_at": 0,
        "updated_at": 0,
    }


def _past_delivery(job_id):
    return {
        "job_id": job_id,
        "destination": "tps",
        "state": State.DELIVERED,
    }


def enqueue(store, uid, priority=0):
    """Receive a series of one empty file, and queue its job."""
    intake = Intake(store, owner="l", quiet_seconds=0)
    arrival = Arrival(
        series_uid=uid,
        called_ae="CONTOUR",
        calling_ae="CT",
        host="h",
        patient_id="ID",
        modality="CT",
    )
    transfer = Transfer(arrival)
    intake.begin(transfer)
    name = store.spool.add_image(arrival.key, "1", [b""], Blanks())
    transfer.stored.append(StoredImage(name))
    intake.end(transfer)

    assignment = Assignment(
        route="r",
        template="body",
        destinations=["tps"],
        priority=priority,
    )
    sweeps = settling.Settling(store, intake.backlog, digester=None)
    with patch.object(settling, "route", return_value=assignment):
        sweeps.settle(_SETTINGS)
    intake.end_abandoned_transfers()


def publish(work, claim):
    delivery = Delivery(destination="tps", state=State.SENDING)
    delivery.objects.append(OutgoingRow(kind=ObjectKind.RTSTRUCT, name="result.dcm"))
    origin = Origin(content_digest="digest", patient_id="ID")
    return work.publish(claim, origin, [delivery], summary={})


def one_job(store, uid):
    """Take one job from its arrival to its delivery, and then run every sweep."""
    work = Work(store, owner="w")
    outbox = Outbox(store, owner="s", give_up_hours=1)
    enqueue(store, uid)
    publish(work, work.claim())

    attempt = outbox.claim("tps")
    [rtstruct] = attempt.objects
    outbox.clear_to_send(attempt, rtstruct)
    outbox.note(attempt, rtstruct, Answer(Verdict.STORED), alerts=True)
    outbox.finish(attempt, problem="", address="peer")

    work.take_back_abandoned()
    outbox.fail_unknown(["tps"])
    delete_old_images(store, keep_days=7)
    export_audit(store)
    [newest] = list_jobs(store, JobFilter(limit=1))
    assert newest["state"] == "delivered"
