from concurrent.futures import ThreadPoolExecutor

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from sqlalchemy import event, text

from contour_node.errors import ContourNodeError
from contour_node.store.database import SCHEMA_REVISION, journal_mode
from contour_node.store.listing import list_jobs
from contour_node.store.schema import Base, Job
from contour_node.store.states import State
from contour_node.store.store import LEASE_SECONDS, Store
from contour_node.workflow.jobs import move
from contour_node.workflow.work import MAX_FAILURES, Work
from tests.support import history
from tests.support.history import add_past_jobs, one_job
from tests.support.nodes import Clock


@pytest.fixture
def store(tmp_path, database):
    opened = Store(tmp_path, database, Clock())
    yield opened
    opened.engine.dispose()


def enqueue(store, *priorities):
    for number, priority in enumerate(priorities):
        history.enqueue(store, f"1.{number}", priority)


def test_the_migrations_build_the_schema(store):
    with store.engine.connect() as connection:
        context = MigrationContext.configure(connection)
        assert context.get_current_revision() == SCHEMA_REVISION
        assert compare_metadata(context, Base.metadata) == []


def test_newer_formats_are_refused(store, database):
    with store.engine.begin() as connection:
        connection.execute(text("UPDATE alembic_version SET version_num = '9999'"))
    with pytest.raises(ContourNodeError, match="queue has format 9999"):
        Store(store.data_dir, database)
    (store.spool.root / "format").write_text("2")
    with pytest.raises(ContourNodeError, match="spool has format 2"):
        Store(store.data_dir, database)


def test_every_connection_is_durable_and_checks_keys(tmp_path):
    with Store(tmp_path).reading() as session:
        pragmas = [
            session.scalar(text(f"PRAGMA {name}"))
            for name in ("synchronous", "foreign_keys")
        ]
    assert pragmas == [2, 1]


def test_the_write_ahead_log_is_used_only_where_it_is_safe():
    fixed = [(3, 44, 6), (3, 50, 7), (3, 51, 3), (3, 52, 0)]
    faulty = [(3, 40, 1), (3, 44, 5), (3, 45, 9), (3, 51, 2)]
    assert set(map(journal_mode, fixed)) == {"WAL"}
    assert set(map(journal_mode, faulty)) == {"TRUNCATE"}


def test_workers_never_share_a_job(store):
    enqueue(store, *[0] * 30)
    with ThreadPoolExecutor(6) as pool:
        claimed = pool.map(
            lambda n: [c.job_id for c in iter(Work(store, str(n)).claim, None)],
            range(6),
        )
    assert sorted(job for own in claimed for job in own) == list(range(1, 31))


def test_an_urgent_job_passes_the_others(store):
    enqueue(store, 0, 0, 5)
    assert [claim.job_id for claim in iter(Work(store, "w").claim, None)] == [3, 1, 2]


def test_a_worker_that_lost_its_lease_cannot_publish(store):
    enqueue(store, 0)
    slow, other = Work(store, "slow"), Work(store, "other")
    lost = slow.claim()
    store.clock.now += LEASE_SECONDS - 1
    slow.keep_alive(lost)
    store.clock.now += LEASE_SECONDS - 1
    other.take_back_abandoned()
    assert other.claim() is None
    store.clock.now += 2
    other.take_back_abandoned()
    won = other.claim()
    assert not history.publish(slow, lost)
    assert history.publish(other, won)


def test_a_series_that_kills_the_worker_fails_and_blocks_nothing(store):
    enqueue(store, 0, 0)
    work = Work(store, "w")
    work.claim()
    work.take_back_abandoned(also_own=True)
    work.hold(work.claim(), "The second job went first.")
    for _ in range(MAX_FAILURES - 1):
        work.claim()
        work.take_back_abandoned(also_own=True)
    assert [job["state"] for job in list_jobs(store)] == ["failed", "held"]


def test_an_illegal_move_changes_and_records_nothing(store):
    enqueue(store, 0)
    with (
        pytest.raises(ValueError, match="queued to delivered"),
        store.writing() as transaction,
    ):
        move(transaction, transaction.session.get(Job, 1), State.DELIVERED)
    assert list_jobs(store)[0]["state"] == "queued"


def test_the_work_for_a_job_does_not_grow_with_the_past(tmp_path):
    store, steps = Store(tmp_path), []
    event.listen(
        store.engine,
        "checkout",
        lambda c, *_: c.set_progress_handler(lambda: steps.append(1), 10),
    )

    def cost(uid):
        steps.clear()
        one_job(store, uid)
        return len(steps)

    fresh = cost("1.1")
    add_past_jobs(store, 5000)
    assert 0 < cost("1.2") < 1.5 * fresh
