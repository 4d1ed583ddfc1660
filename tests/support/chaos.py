"""Many senders at once, while roles are killed and destination, disk and clock fail."""

import os
import random
import signal
import threading
import time
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from io import BytesIO
from itertools import cycle

from pydicom import dcmread

from contour_node.config.loading import load_settings
from contour_node.dicom.export import write_series
from contour_node.network.dimse import client
from contour_node.network.dimse.stand_in import StandIn, free_port
from contour_node.store.audit_file import verify_audit
from contour_node.store.listing import list_jobs
from contour_node.store.spool import image_key, is_intact, key_in_name, series_key_of
from contour_node.store.store import open_store
from contour_node.workflow import operations
from tests.support.mishaps import SteppedClock, disk_full, queue_locked
from tests.support.nodes import RunningNode, peer, wait_for
from tests.support.phantoms import phantom

SENDERS = 8
ROLES = ("listener", "worker", "sender")
MAX_CLOCK_STEP_SECONDS = 30 * 86400


class Unreliable(StandIn):
    """Keeps some objects without ever replying."""

    def __init__(self, port, received, chance):
        super().__init__(port)
        self.received = received
        self._chance = chance

    def on_store(self, event):
        status = super().on_store(event)
        if self._chance.random() < 0.1:
            event.assoc.abort()
        return status


class Chaos:
    """Runs a real node through faults. `faults` counts them by kind, kills by role."""

    def __init__(self, folder, database, seed):
        self._folder = folder
        self._database = database
        self._chance = random.Random(seed)
        self._clock = SteppedClock(folder)
        self._tps_port = free_port()
        self.node = RunningNode(
            folder,
            self._tps_port,
            quiet=0.3,
            node=f"database = {database}" if database else "",
            environment=self._clock.environment,
        )
        self._store = open_store(load_settings(self.node.config))
        self._mishaps = cycle(("full disks", "locks", "clock steps"))
        self._turns = threading.Semaphore(0)  # each lets one series go
        self._uid_of_path = {}  # by the series' number
        self._sent = {}  # the UIDs of the images, by series UID
        self.received = []
        self.faults = defaultdict(int)

    def __enter__(self):
        self._tps = Unreliable(self._tps_port, self.received, random.Random(0))
        self.node.__enter__()
        wait_for(lambda: len(self.node.events("started")) == 3)
        return self

    def __exit__(self, *_):
        self.node.__exit__()
        self._tps.close()

    def run(self, series, kills):
        """Let the series go bit by bit, so that every fault meets work in progress."""
        first_number = len(self._sent)
        numbers = range(first_number, first_number + series)
        with ThreadPoolExecutor(SENDERS) as pool:
            pushes = pool.map(self._push, numbers)
            while self._kill_count() < kills:
                turns = max(1, series // kills)
                if self._kill_count() == 0:
                    turns *= SENDERS
                self._turns.release(turns)
                self._fault()
            self._turns.release(series)
            list(pushes)  # this raises what a sender has raised
        wait_for(self._is_settled, 300)

    def check(self):
        """Assert that each series has had one result, drawn on all of its images."""
        results_by_series = defaultdict(set)
        for content in self.received:
            series = _referenced_series(content)
            images = series.ContourImageSequence
            image_uids = {image.ReferencedSOPInstanceUID for image in images}
            assert image_uids == self._sent[series.SeriesInstanceUID]
            results_by_series[series.SeriesInstanceUID].add(content)

        counts = {uid: len(results) for uid, results in results_by_series.items()}
        assert counts == dict.fromkeys(self._sent, 1)
        wait_for(lambda: self._delivered_count() == len(self._sent))
        assert verify_audit(self._store) > 3 * len(self._sent)

    def _kill_count(self):
        return sum(self.faults[role] for role in ROLES)

    def _delivered_count(self):
        return len({event["job"] for event in self.node.events("delivered")})

    def _start_count(self, role):
        starts = self.node.events("started")
        return len([event for event in starts if role in event["role"]])

    def _push(self, number):
        series_uid = f"1.2.{number}"
        folder = self._folder / str(number)
        paths = write_series(phantom(), folder, SeriesInstanceUID=series_uid)
        uid_of_path = {path: dcmread(path).SOPInstanceUID for path in paths}
        self._sent[series_uid] = set(uid_of_path.values())
        self._uid_of_path[number] = uid_of_path
        self._turns.acquire()
        self._send(number)

    def _send(self, number):
        """Send as a scanner does: from the start, until an association ends well."""
        series_key = series_key_of(f"1.2.{number}", "CONTOUR")
        for _ in range(2000):
            acknowledged, has_ended_well = self._try_to_send(number)
            spooled = self._store.spool.images(series_key)
            keys_here = {key_in_name(path.name) for path in spooled if is_intact(path)}
            assert all(image_key(uid) in keys_here for uid in acknowledged)
            if has_ended_well:
                return
            if acknowledged:
                self.faults["broken transfers"] += 1
            time.sleep(0.3)
        raise AssertionError("the listener never came back")

    def _try_to_send(self, number):
        """Return the acknowledged UIDs, and whether the A-RELEASE was confirmed."""
        uid_of_path = self._uid_of_path[number]
        paths = list(uid_of_path)
        shuffled = random.Random(number).sample(paths, len(paths))
        caller = client.Caller("CTSIM")
        listener = peer(self.node.port)
        contexts = client.storage_contexts(paths)
        acknowledged = []
        try:
            with client.associate(caller, listener, contexts) as association:
                for path in shuffled:
                    client.store(association, path)
                    acknowledged.append(uid_of_path[path])
                    time.sleep(0.03)
        except client.PeerError:
            return acknowledged, False
        return acknowledged, association.is_released

    def _fault(self):
        time.sleep(self._chance.uniform(0.1, 0.4))
        self._mishap()
        if self._chance.random() < 0.2:
            self._outage_of_destination()
        self._kill(self._chance.choice(ROLES))

    def _outage_of_destination(self):
        self._tps.close()
        time.sleep(self._chance.uniform(0.2, 1.5))
        chance = random.Random(self._chance.random())
        self._tps = Unreliable(self._tps_port, self.received, chance)
        self.faults["outages"] += 1

    def _kill(self, role):
        # A role that is still starting has nothing to lose.
        wait_for(lambda: self._start_count(role) > self.faults[role])
        time.sleep(self._chance.uniform(0, 0.4))
        os.kill(self.node.roles()[role], signal.SIGKILL)
        self.faults[role] += 1

    def _mishap(self):
        kind = next(self._mishaps)
        seconds = self._chance.uniform(0.1, 1.0)
        self.faults[kind] += 1
        if kind == "clock steps":
            direction = self._chance.choice((-1, 1))
            step_seconds = self._chance.randrange(MAX_CLOCK_STEP_SECONDS)
            self._clock.set_ahead(direction * step_seconds)
        elif kind == "full disks":
            with disk_full(list(self.node.roles().values())):
                time.sleep(seconds)
        else:
            with queue_locked(self.node.data_dir, self._database):
                time.sleep(seconds)

    def _is_settled(self):
        """Do what an operator would, and return whether every job is delivered."""
        time.sleep(0.3)
        jobs = list_jobs(self._store)
        for job in jobs:
            assert job["state"] not in ("ignored", "superseded"), job
            if job["state"] == "failed":
                # Three kills in a row look like a series that kills.
                self.faults["failed and retried"] += 1
                operations.retry(self._store, job["id"], "chaos")
            elif job["state"] == "held":  # another sender's loss may have been its own
                self.faults["held and sent again"] += 1
                self._send(int(job["series_uid"].removeprefix("1.2.")))
        if len(jobs) != len(self._sent):
            return False
        return all(job["state"] == "delivered" for job in jobs)


def _referenced_series(content):
    rtstruct = dcmread(BytesIO(content))
    frame = rtstruct.ReferencedFrameOfReferenceSequence[0]
    study = frame.RTReferencedStudySequence[0]
    (series,) = study.RTReferencedSeriesSequence
    return series
