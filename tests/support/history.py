"""A queue with a long past, and one job's way through it."""

from unittest.mock import patch

from sqlalchemy import insert

from contour_node.config.settings import load_settings
from contour_node.files import Blanks
from contour_node.store.audit_file import export_audit
from contour_node.store.listing import Filter, list_jobs
from contour_node.store.schema import Delivery, Job, OutgoingRow, SeriesRow
from contour_node.store.states import Kind, Phase, State
from contour_node.workflow import settling
from contour_node.workflow.answers import Answer, Verdict
from contour_node.workflow.intake import Intake
from contour_node.workflow.jobs import Assignment
from contour_node.workflow.outbox import Outbox
from contour_node.workflow.retention import delete_old_images
from contour_node.workflow.transfers import Arrival, Stored, Transfer
from contour_node.workflow.work import Origin, Work

_SETTINGS = load_settings(None)


def add_past_jobs(store, count):
    ids, done = range(10**6, 10**6 + count), State.DELIVERED
    about = {"called_ae": "CONTOUR", "modality": "CT", "phase": Phase.COMPLETE}
    with store.engine.begin() as connection:
        connection.execute(
            insert(SeriesRow),
            [about | {"id": n, "key": str(n), "uid": str(n)} for n in ids],
        )
        times = {"patient_id": "ID", "state": done, "created_at": 0, "updated_at": 0}
        connection.execute(
            insert(Job), [times | {"id": n, "series_id": n} for n in ids]
        )
        connection.execute(
            insert(Delivery),
            [{"job_id": n, "destination": "tps", "state": done} for n in ids],
        )


def enqueue(store, uid, priority=0):
    intake, transfer = (
        Intake(store, "l", 0),
        Transfer(Arrival(uid, "CONTOUR", "CT", "h", "ID", "CT")),
    )
    intake.begin(transfer)
    name = store.spool.add_image(transfer.arrival.key, "1", [b""], Blanks())
    transfer.stored.append(Stored(name))
    intake.end(transfer)
    with patch.object(
        settling, "route", return_value=Assignment("r", "body", ["tps"], priority)
    ):
        settling.Settling(store, intake.backlog, None).settle(_SETTINGS)
    intake.end_abandoned_transfers()


def publish(work, claim):
    delivery = Delivery(destination="tps", state=State.SENDING)
    delivery.objects.append(OutgoingRow(kind=Kind.RTSTRUCT, name="result.dcm"))
    return work.publish(claim, Origin("digest", "ID"), [delivery], {})


def one_job(store, uid):
    work, outbox = Work(store, "w"), Outbox(store, "s", 1)
    enqueue(store, uid)
    publish(work, work.claim())
    attempt = outbox.claim("tps")
    outbox.clear_to_send(attempt, *attempt.objects)
    outbox.note(attempt, *attempt.objects, Answer(Verdict.STORED), alerts=True)
    outbox.finish(attempt, "", "peer")
    work.take_back_abandoned()
    outbox.fail_unknown(["tps"])
    delete_old_images(store, 7)
    export_audit(store)
    assert list_jobs(store, Filter(limit=1))[0]["state"] == "delivered"
