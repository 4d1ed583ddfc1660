import errno
import fcntl
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor, wait

import pytest

from contour_node.store.audit_file import export_audit, verify_audit
from contour_node.store.locks import file_lock
from contour_node.store.presence import reserve_name
from contour_node.store.store import Store

HOLD_A_NAME = """
import pathlib, sys
from contour_node.store.presence import reserve_name
from contour_node.store.store import Store
with reserve_name(Store(pathlib.Path(sys.argv[1])), "worker") as name:
    print(name, flush=True)
    sys.stdin.read()
"""


def test_a_name_is_not_given_twice_even_to_one_thread(tmp_path):
    store = Store(tmp_path)
    with (
        reserve_name(store, "worker") as first,
        reserve_name(store, "worker") as second,
    ):
        assert first.startswith("worker-0@")
        assert second.startswith("worker-1@")
    with reserve_name(store, "worker") as again:
        assert again == first


def test_the_name_of_a_killed_role_goes_to_its_successor(tmp_path):
    store = Store(tmp_path)
    with subprocess.Popen(
        [sys.executable, "-c", HOLD_A_NAME, tmp_path],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
    ) as role:
        taken = role.stdout.readline().strip()
        with reserve_name(store, "worker") as name:
            assert name != taken
        role.kill()
    with reserve_name(store, "worker") as name:
        assert name == taken


def test_an_export_waits_for_another_thread(tmp_path):
    store = Store(tmp_path)
    store.record("refused")
    with ThreadPoolExecutor(4) as pool:
        with file_lock(tmp_path / "audit.lock"):
            exports = [pool.submit(export_audit, store) for _ in range(4)]
            assert not wait(exports, timeout=0.3).done
        assert [export.result() for export in exports].count(True) == 1
    assert verify_audit(store) == 1


def test_the_lock_file_stays_and_takes_no_room(tmp_path):
    path = tmp_path / "lock"
    with file_lock(path):
        assert path.stat().st_size == 0
    assert path.exists()


@pytest.mark.parametrize("code", [errno.ENOSYS, errno.ENOLCK])
def test_a_file_system_without_locks_is_an_error(tmp_path, monkeypatch, code):
    def flock(*_):
        raise OSError(code, "no locks here")

    store = Store(tmp_path)
    monkeypatch.setattr(fcntl, "flock", flock)
    with pytest.raises(OSError, match="no locks here"), reserve_name(store, "worker"):
        pass
