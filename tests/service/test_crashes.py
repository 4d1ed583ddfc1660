import threading

from contour_node.service import role
from tests.support.chaos import Chaos
from tests.support.nodes import QUIET


def test_nothing_is_lost_partial_or_doubled(tmp_path, database):
    with Chaos(tmp_path, database, seed=3) as chaos:
        chaos.run(series=24, kills=8)
        chaos.check()
    kinds = (
        "listener",
        "worker",
        "sender",
        "outages",
        "full disks",
        "locks",
        "clock steps",
    )
    assert all(chaos.faults[kind] for kind in kinds)


def test_a_worker_that_is_told_to_stop_hands_its_job_back(node, ct_files, monkeypatch):
    monkeypatch.setattr(role, "_GRACE_SECONDS", 0)
    may_finish = threading.Event()

    def stuck(_claim):
        node.worker.stop()
        may_finish.wait()

    monkeypatch.setattr(node.worker, "_contour", stuck)
    node.push(ct_files)
    node.settle()
    node.worker.run()
    may_finish.set()
    assert (node.job()["state"], node.events("requeued")) == ("queued", [])


def test_sweeps_are_never_dropped_and_keep_nothing_of_their_own(node, tps, ct_files):
    scheduler = node.listener.sweeps.scheduler
    scheduler.start(paused=True)
    sweeps = scheduler.get_jobs()
    scheduler.shutdown()
    assert {(sweep.misfire_grace_time, sweep.coalesce) for sweep in sweeps} == {
        (None, True)
    }
    node.push(ct_files)
    node.close()
    node.listen()
    for _ in range(3):
        node.advance(QUIET)
    assert (len(node.events("contoured")), len(tps.received)) == (1, 1)


def test_an_exception_in_the_pipeline_fails_the_job_and_sending_again_runs_it(
    node, tps, ct_files, monkeypatch
):
    monkeypatch.setattr(node.worker._pipeline, "contour", lambda *_: 1 / 0)
    node.push(ct_files)
    node.advance(QUIET)
    assert node.job()["state"] == "failed"
    monkeypatch.undo()
    node.push(ct_files)
    node.advance(QUIET)
    assert (node.job()["state"], len(tps.received)) == ("delivered", 1)
