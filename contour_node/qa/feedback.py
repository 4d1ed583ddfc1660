"""Working through the structure sets that planning systems have sent back.

Each waits in the spool as NAME.dcm. Before each try it is renamed, to NAME.tried.dcm
and so on, so that a try which kills the worker is counted too.
"""

import logging
from contextlib import suppress
from pathlib import Path

from filelock import Timeout
from sqlalchemy.exc import InterfaceError, OperationalError

from contour_node.qa.edits import UnpairedError, record_edits
from contour_node.store.locks import file_lock
from contour_node.store.store import Store
from contour_node.structures.aliases import Aliases

MAX_TRIES = 3
_TRIED = ".tried"

_log = logging.getLogger(__name__)


def review_next(store: Store, aliases: Aliases) -> bool:
    """Review the oldest structure set that is waiting, and say whether there was one.

    Reviewing one twice, after a crash, changes nothing.
    """
    for path in store.spool.feedback():
        # Another worker may have it in hand, or have finished it meanwhile.
        with suppress(Timeout, FileNotFoundError):
            _review_under_lock(store, path, aliases)
            return True
    return False


def _review_under_lock(store: Store, path: Path, aliases: Aliases) -> None:
    """Raise Timeout if another worker has the file, or FileNotFoundError if it left."""
    name = _name_of(path)
    # The lock needs a file of its own, as filelock creates, and may empty, the file
    # that it locks.
    lock_path = store.run_dir / f"review-{name}.lock"
    lock = file_lock(lock_path)
    with lock.acquire(blocking=False):
        try:
            _try_to_review(store, path, aliases)
        finally:
            # While the structure set waits, all workers must lock the same file.
            is_waiting = any(path.parent.glob(f"{name}.*"))
            if not is_waiting:
                lock_path.unlink(missing_ok=True)


def _try_to_review(store: Store, path: Path, aliases: Aliases) -> None:
    """Make one try. The file is deleted unless the try fails."""
    if not path.exists():
        raise FileNotFoundError(path)
    if path.suffixes.count(_TRIED) >= MAX_TRIES:
        _set_aside(store, path)
        return

    tried_path = path.with_stem(path.stem + _TRIED)
    path.rename(tried_path)
    try:
        record_edits(store, tried_path, aliases)
    except UnpairedError as error:
        store.record("unpaired", reason=error)
    except (OperationalError, InterfaceError):
        tried_path.rename(path)  # the queue failed, so this try does not count
        raise
    except Exception as error:
        _log.error("Cannot review a returned structure set: %s", type(error).__name__)
        return
    tried_path.unlink()


def _set_aside(store: Store, path: Path) -> None:
    folder = path.parent / "set-aside"
    folder.mkdir(exist_ok=True)
    kept_path = folder / f"{_name_of(path)}.dcm"
    store.alert(
        f"A returned structure set could not be reviewed, and is kept as {kept_path}."
    )
    path.rename(kept_path)


def _name_of(path: Path) -> str:
    """Give the part of a file's name that stays the same from one try to the next."""
    name, _, _ = path.name.partition(".")
    return name
