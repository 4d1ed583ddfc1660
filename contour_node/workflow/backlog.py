"""What the listener knows and the queue does not yet, because it is locked or the disk is full.

While there is any such thing, no series counts as complete and no result leaves. Other processes,
and the listener's successor after a crash, learn of it from the name of a file in `run/`: a file
can be renamed when there is no room to write one.
"""

import json
import logging
import threading
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass
from pathlib import Path

from contour_node.files import sync_folder
from contour_node.store.presence import running_roles
from contour_node.store.schema import SeriesRow
from contour_node.store.store import STORE_FAILURES, Store
from contour_node.workflow.phases import last_arrival
from contour_node.workflow.transfers import Peer

_log = logging.getLogger(__name__)


def is_anything_unrecorded(store: Store) -> bool:
    return any(store.run_dir.glob("*.unrecorded"))


@dataclass(eq=False)
class Expected:
    """An association that may bring images, and has not yet shown of which series."""

    peer: Peer
    opened_at: float
    is_within_object: Callable[[], bool]
    note: Path
    is_silent: bool = True  # it has made no request yet
    has_echoed: bool = False  # then it is taken for a monitor

    def may_continue(self, series: SeriesRow) -> bool:
        """A link that dies says nothing, so a series waits for it until it times out."""
        if self.peer != Peer(series.calling_ae, series.called_ae, series.host):
            return False
        is_next = self.is_silent and self.opened_at >= last_arrival(series)
        return self.opened_at <= series.quiet_at and (
            is_next or self.is_within_object()
        )


class Backlog:
    def __init__(self, store: Store, owner: str) -> None:
        self._store = store
        self._owner = owner
        self._recorded_flag = store.run_dir / f"{owner}.recorded"
        self._unrecorded_flag = store.run_dir / f"{owner}.unrecorded"
        self._failed: list[Callable[[], None]] = []
        self._began_at: dict[object, float] = {}  # for each write that is under way
        self._expected: set[Expected] = set()
        self._lock = threading.Lock()
        self._recorded_flag.touch()

    def write(self, change: Callable[[], None]) -> bool:
        """Makes a change to the queue now, or else returns False and makes it when it can."""
        with self._under_way():
            if _is_dealt_with(change):
                return True
            _log.error("Cannot write to the queue, and will try again")
            with self._lock:
                self._failed.append(change)
                self._rename_flag(self._recorded_flag, self._unrecorded_flag)
            return False

    def catch_up(self) -> None:
        """Tries the failed changes again, in their order. Only one thread may call this."""
        while self._failed and _is_dealt_with(self._failed[0]):
            with self._lock:
                del self._failed[0]
                if not self._failed:
                    self._rename_flag(self._unrecorded_flag, self._recorded_flag)

    def knows_all_about(self, series: SeriesRow) -> bool:
        """Whether the queue has all that began to arrive before the series' quiet period ended."""
        with self._lock:
            if self._failed or any(
                at <= series.quiet_at for at in self._began_at.values()
            ):
                return False
            if any(each.may_continue(series) for each in self._expected):
                return False
        return not is_anything_unrecorded(self._store)

    def expect(self, peer: Peer, is_within_object: Callable[[], bool]) -> Expected:
        """For an association that has brought no image yet. A note tells of it after a crash."""
        note = self._store.run_dir / f"{self._owner}.{uuid.uuid4().hex}.expected"
        with suppress(
            OSError
        ):  # on a full disk, the first image is refused and reported
            note.write_text(json.dumps(asdict(peer)))
        expected = Expected(peer, self._store.clock.steady(), is_within_object, note)
        with self._lock:
            self._expected.add(expected)
        return expected

    def stop_expecting(self, expected: Expected) -> None:
        with self._lock:
            self._expected.discard(expected)
        expected.note.unlink(missing_ok=True)

    def left_by_the_dead(self, also_own: bool) -> Iterator[Peer | None]:
        """Yields each peer whose images a dead listener may have lost; None stands for all peers.

        Each note is deleted once the caller has dealt with it.
        """
        living = {*running_roles(self._store), self._owner}
        if also_own:
            living.remove(self._owner)
        for flag in self._store.run_dir.glob("*.unrecorded"):
            if flag.stem not in living:
                yield None
                self._rename_flag(flag, flag.with_suffix(".recorded"))
        for note in self._store.run_dir.glob("*.expected"):
            if Path(note.stem).stem not in living:
                yield _peer_in(note)
                note.unlink(missing_ok=True)

    @contextmanager
    def _under_way(self) -> Iterator[None]:
        token = object()
        with self._lock:
            self._began_at[token] = self._store.clock.steady()
        try:
            yield
        finally:
            with self._lock:
                del self._began_at[token]

    def _rename_flag(self, old: Path, new: Path) -> None:
        with suppress(OSError):  # it has that name already, or the disk has gone
            old.replace(new)
            sync_folder(new.parent)


def _peer_in(note: Path) -> Peer | None:
    try:
        return Peer(**json.loads(note.read_bytes()))
    except ValueError:  # a full disk or a power cut left it unfinished
        return None


def _is_dealt_with(change: Callable[[], None]) -> bool:
    """False if the change should be tried again."""
    try:
        change()
    except STORE_FAILURES:
        return False
    except Exception:
        # Its transfer is then found abandoned, which holds that series and no other.
        _log.exception("Cannot record a transfer")
    return True
