"""Many senders at once, while roles are killed, and the destination, disk and clock fail."""

import os
import random
import signal
import threading
import time
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from io import BytesIO
from itertools import cycle

from pydicom import dcmread

from contour_node.config.settings import load_settings
from contour_node.dicom.export import write_series
from contour_node.network.dimse import client
from contour_node.network.dimse.stand_in import StandIn, free_port
from contour_node.store.audit_file import verify_audit
from contour_node.store.listing import list_jobs
from contour_node.store.spool import image_key, is_intact, key_in, key_of
from contour_node.store.store import open_store
from contour_node.workflow import operations
from tests.support.mishaps import SteppedClock, disk_full, queue_locked
from tests.support.nodes import RunningNode, peer, wait_for
from tests.support.phantoms import phantom

SENDERS = 8


class Unreliable(StandIn):
    """Keeps some objects without ever replying."""

    def __init__(self, port, received, chance):
        super().__init__(port)
        self.received, self._chance = received, chance

    def on_store(self, event):
        status = super().on_store(event)
        if self._chance.random() < 0.1:
            event.assoc.abort()
        return status


class Chaos:
    def __init__(self, folder, database, seed):
        self._folder, self._chance = folder, random.Random(seed)
        self._tps_port, self.received = free_port(), []
        self._database, self._clock = database, SteppedClock(folder)
        self.node = RunningNode(
            folder,
            self._tps_port,
            quiet=0.3,
            node=database and f"database = {database}",
            environment=self._clock.environment,
        )
        self._mishaps = cycle(("full disks", "locks", "clock steps"))
        self._paths = {}
        self._store = open_store(load_settings(self.node.config))
        self._sent, self.faults = {}, defaultdict(int)
        self._turns = threading.Semaphore(0)

    def __enter__(self):
        self._tps = Unreliable(self._tps_port, self.received, random.Random(0))
        self.node.__enter__()
        wait_for(lambda: len(self.node.events("started")) == 3)
        return self

    def __exit__(self, *_):
        self.node.__exit__()
        self._tps.close()

    def run(self, series, kills):
        """The series are let go bit by bit, so that every fault meets work in progress."""
        numbers = range(len(self._sent), len(self._sent) + series)
        with ThreadPoolExecutor(SENDERS) as pool:
            pushes = pool.map(self._push, numbers)
            while (
                done := sum(
                    self.faults[role] for role in ("listener", "worker", "sender")
                )
            ) < kills:
                self._turns.release(
                    max(1, series // kills) * (SENDERS if done == 0 else 1)
                )
                self._fault()
            self._turns.release(series)
            list(pushes)
        wait_for(self._is_settled, 300)

    def check(self):
        by_series = defaultdict(set)
        for content in self.received:
            rtstruct = dcmread(BytesIO(content))
            study = rtstruct.ReferencedFrameOfReferenceSequence[
                0
            ].RTReferencedStudySequence[0]
            (series,) = study.RTReferencedSeriesSequence
            assert {
                i.ReferencedSOPInstanceUID for i in series.ContourImageSequence
            } == self._sent[series.SeriesInstanceUID]
            by_series[series.SeriesInstanceUID].add(content)
        assert {
            uid: len(contents) for uid, contents in by_series.items()
        } == dict.fromkeys(self._sent, 1)
        wait_for(
            lambda: (
                len({event["job"] for event in self.node.events("delivered")})
                == len(self._sent)
            )
        )
        assert verify_audit(self._store) > 3 * len(self._sent)

    def _push(self, number):
        paths = write_series(
            phantom(), self._folder / str(number), SeriesInstanceUID=f"1.2.{number}"
        )
        uids = {path: dcmread(path).SOPInstanceUID for path in paths}
        self._sent[f"1.2.{number}"], self._paths[number] = set(uids.values()), uids
        self._turns.acquire()
        self._send(number)

    def _send(self, number):
        """As a scanner does: from the start, until one association has gone well to its end."""
        uids, spool = self._paths[number], self._store.spool
        paths = list(uids)
        for _ in range(2000):
            acknowledged, was_released = [], False
            caller, contexts = client.Caller("CTSIM"), client.storage_contexts(paths)
            with suppress(client.PeerError):
                with client.associate(
                    caller, peer(self.node.port), contexts
                ) as association:
                    for path in random.Random(number).sample(paths, len(paths)):
                        client.store(association, path)
                        acknowledged.append(uids[path])
                        time.sleep(0.03)
                was_released = association.is_released
            key = key_of(f"1.2.{number}", "CONTOUR")
            here = {key_in(path.name) for path in spool.images(key) if is_intact(path)}
            assert all(image_key(uid) in here for uid in acknowledged)
            if was_released:
                return
            self.faults["broken transfers"] += bool(acknowledged)
            time.sleep(0.3)
        raise AssertionError("the listener never came back")

    def _fault(self):
        time.sleep(self._chance.uniform(0.1, 0.4))
        self._mishap()
        if self._chance.random() < 0.2:
            self._tps.close()
            time.sleep(self._chance.uniform(0.2, 1.5))
            self._tps = Unreliable(
                self._tps_port, self.received, random.Random(self._chance.random())
            )
            self.faults["outages"] += 1
        role = self._chance.choice(("listener", "worker", "sender"))
        # A role that is still starting has nothing to lose.
        wait_for(
            lambda: (
                sum(role in e["role"] for e in self.node.events("started"))
                > self.faults[role]
            )
        )
        time.sleep(self._chance.uniform(0, 0.4))
        os.kill(self.node.roles()[role], signal.SIGKILL)
        self.faults[role] += 1

    def _mishap(self):
        kind, seconds = next(self._mishaps), self._chance.uniform(0.1, 1.0)
        self.faults[kind] += 1
        if kind == "clock steps":
            self._clock.set_ahead(
                self._chance.choice((-1, 1)) * self._chance.randrange(30 * 86400)
            )
            return
        running = list(self.node.roles().values())
        with (
            disk_full(running)
            if kind == "full disks"
            else queue_locked(self.node.data_dir, self._database)
        ):
            time.sleep(seconds)

    def _is_settled(self):
        time.sleep(0.3)
        jobs = list_jobs(self._store)
        for job in jobs:
            assert job["state"] not in ("ignored", "superseded"), job
            if (
                job["state"] == "failed"
            ):  # three kills in a row look like a series that kills
                self.faults["failed and retried"] += 1
                operations.retry(self._store, job["id"], "chaos")
            elif job["state"] == "held":  # another sender's loss may have been its own
                self.faults["held and sent again"] += 1
                self._send(int(job["series_uid"].removeprefix("1.2.")))
        return len(jobs) == len(self._sent) and all(
            job["state"] == "delivered" for job in jobs
        )
