"""What the listener knows and the queue does not yet know.

The queue cannot be written while it is locked, or while the disk is full. For as long
as a change waits for that reason, no series counts as complete and no result leaves.
Other processes, and the listener's successor after a crash, learn of it from the name
of a file in `run/`: a file can be renamed when there is no room to write one.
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

# A function that makes one change to the queue, in a transaction of its own.
Change = Callable[[], None]

_log = logging.getLogger(__name__)


def is_anything_unrecorded(store: Store) -> bool:
    """Whether any listener, living or dead, has a change that it could not write."""
    return any(store.run_dir.glob("*.unrecorded"))


@dataclass(eq=False)
class ExpectedAssociation:
    """An association that may bring images, and has not yet shown of which series."""

    peer: Peer
    opened_at: float
    is_within_object: Callable[[], bool]  # whether part of an object has arrived
    note: Path  # the file that tells of the association after a crash
    is_silent: bool = True  # it has made no request yet
    has_echoed: bool = False  # after a C-ECHO it is taken for a monitor

    def may_continue(self, series: SeriesRow) -> bool:
        """Whether this association may be about to bring more of the series.

        A link that dies says nothing, so the series waits for it until it times out.
        """
        sender = Peer(
            calling_ae=series.calling_ae,
            called_ae=series.called_ae,
            host=series.host,
        )
        if self.peer != sender:
            return False
        if self.opened_at > series.quiet_at:
            return False

        was_opened_next = self.opened_at >= last_arrival(series)
        if self.is_silent and was_opened_next:
            return True
        return self.is_within_object()


class Backlog:
    """One listener's unwritten changes, and the associations that it waits for."""

    def __init__(self, store: Store, owner: str) -> None:
        self._store = store
        self._owner = owner
        self._recorded_flag = store.run_dir / f"{owner}.recorded"
        self._unrecorded_flag = store.run_dir / f"{owner}.unrecorded"
        self._failed: list[Change] = []
        self._began_at: dict[object, float] = {}  # for each write that is under way
        self._expected: set[ExpectedAssociation] = set()
        self._lock = threading.Lock()
        self._recorded_flag.touch()

    def write(self, change: Change) -> bool:
        """Change the queue now, or else keep the change for later and return False."""
        with self._under_way():
            if _try_change(change):
                return True
            _log.error("Cannot write to the queue, and will try again")
            with self._lock:
                self._failed.append(change)
                _rename_flag(self._recorded_flag, self._unrecorded_flag)
            return False

    def catch_up(self) -> None:
        """Try the failed changes again, in order. Only one thread may call this."""
        while self._failed:
            oldest = self._failed[0]
            if not _try_change(oldest):
                return
            with self._lock:
                del self._failed[0]
                if not self._failed:
                    _rename_flag(self._unrecorded_flag, self._recorded_flag)

    def knows_all_about(self, series: SeriesRow) -> bool:
        """Whether the queue has all that began to arrive within the quiet period."""
        with self._lock:
            if self._failed:
                return False
            for began_at in self._began_at.values():
                if began_at <= series.quiet_at:
                    return False
            for expected in self._expected:
                if expected.may_continue(series):
                    return False
        return not is_anything_unrecorded(self._store)

    def expect(
        self, peer: Peer, is_within_object: Callable[[], bool]
    ) -> ExpectedAssociation:
        """Take note of an association that has brought no image yet, on disk too."""
        token = uuid.uuid4().hex
        note = self._store.run_dir / f"{self._owner}.{token}.expected"
        content = json.dumps(asdict(peer))
        # On a full disk the first image is refused, and is reported then.
        with suppress(OSError):
            note.write_text(content)

        expected = ExpectedAssociation(
            peer=peer,
            opened_at=self._store.clock.steady(),
            is_within_object=is_within_object,
            note=note,
        )
        with self._lock:
            self._expected.add(expected)
        return expected

    def stop_expecting(self, expected: ExpectedAssociation) -> None:
        with self._lock:
            self._expected.discard(expected)
        expected.note.unlink(missing_ok=True)

    def left_by_the_dead(self, also_own: bool) -> Iterator[Peer | None]:
        """Yield each peer whose images a dead listener may have lost.

        None stands for all peers. A flag or a note is cleared only once the caller has
        dealt with it, and asks for the next.
        """
        living = set(running_roles(self._store))
        if also_own:
            living.discard(self._owner)
        else:
            living.add(self._owner)

        run_dir = self._store.run_dir
        for flag in run_dir.glob("*.unrecorded"):
            if flag.stem not in living:
                yield None
                _rename_flag(flag, flag.with_suffix(".recorded"))
        for note in run_dir.glob("*.expected"):
            if _owner_of(note) not in living:
                yield _peer_in(note)
                note.unlink(missing_ok=True)

    @contextmanager
    def _under_way(self) -> Iterator[None]:
        """Keep the time at which a write began, since it may wait long for the lock."""
        token = object()
        with self._lock:
            self._began_at[token] = self._store.clock.steady()
        try:
            yield
        finally:
            with self._lock:
                del self._began_at[token]


def _rename_flag(old: Path, new: Path) -> None:
    # This fails if the flag has the new name already, or if the disk has gone.
    with suppress(OSError):
        old.replace(new)
        sync_folder(new.parent)


def _owner_of(note: Path) -> str:
    """A note is named OWNER.TOKEN.expected."""
    return note.with_suffix("").stem


def _peer_in(note: Path) -> Peer | None:
    """Return None if a full disk or a power cut has left the note unfinished."""
    try:
        fields = json.loads(note.read_bytes())
    except ValueError:
        return None
    return Peer(**fields)


def _try_change(change: Change) -> bool:
    """Make a change. Return False if it should be tried again, and else True."""
    try:
        change()
    except STORE_FAILURES:
        return False
    except Exception:
        # Its transfer is then found abandoned, which holds that series and no other.
        _log.exception("Cannot record a transfer")
    return True
