"""A queue with a long past, and one job's way through it."""

from sqlalchemy import insert

from contour_node.store.audit_file import export_audit
from contour_node.store.intake import Arrival, Assignment, Intake
from contour_node.store.listing import Filter, list_jobs
from contour_node.store.outbox import Outbox, Outcome
from contour_node.store.retention import delete_old_images
from contour_node.store.schema import Delivery, Job, SeriesRow
from contour_node.store.spool import digest_of
from contour_node.store.states import State
from contour_node.store.work import Origin, Work


def add_past_jobs(store, count):
    ids, done = range(10**6, 10**6 + count), State.DELIVERED
    about = {"called_ae": "CONTOUR", "patient_id": "ID", "modality": "CT", "is_complete": True}
    with store.engine.begin() as connection:
        connection.execute(
            insert(SeriesRow), [about | {"id": n, "key": str(n), "uid": str(n)} for n in ids]
        )
        times = {"state": done, "created_at": 0, "updated_at": 0}
        connection.execute(insert(Job), [times | {"id": n, "series_id": n} for n in ids])
        connection.execute(
            insert(Delivery), [{"job_id": n, "destination": "tps", "state": done} for n in ids]
        )


def one_job(store, uid):
    intake, work, outbox = Intake(store, "l", 0), Work(store, "w"), Outbox(store, "s", 1)
    feed = intake.open_feed(Arrival(uid, "CONTOUR", "CT", "host", "ID", "CT"))
    store.spool.add_image(image := store.spool.image_path(feed.key, "1"), [b""])
    intake.close_feed(feed, 2, is_clean=True)
    intake.settle(lambda *_: Assignment("route", "body", ["tps"], 0))
    work.publish(
        work.claim(),
        Origin(digest_of([image])),
        [Delivery(destination="tps", state=State.SENDING)],
        {},
    )
    outbox.finish(outbox.claim("tps"), Outcome.STORED, "", "peer")
    intake.break_abandoned_feeds()
    work.take_back_abandoned()
    outbox.fail_unknown(["tps"])
    delete_old_images(store, 7)
    export_audit(store)
    assert list_jobs(store, Filter(limit=1))[0]["state"] == "delivered"
