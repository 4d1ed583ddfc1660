"""Locks on files in the data folder, which exclude other processes and threads."""

from pathlib import Path

from filelock import BaseFileLock, UnixFileLock


def file_lock(path: Path, is_shared_by_threads: bool = False) -> BaseFileLock:
    """Return a lock that the kernel frees when its process ends, even by a kill.

    Ask for a new one at each use. Two locks on one path exclude each other even within
    a thread, whereas one lock lets the thread that holds it in again. If it is shared by
    threads, any of them may enter or release it.

    The file is made if need be. Nothing is written to it, so
    locking a file that exists needs no room on the disk.
    """
    # Where the file system has no locks, this fails. The fall-back would be a marker
    # file, which needs room on the disk and outlives a process that is killed.
    return UnixFileLock(
        path, fallback_to_soft=False, thread_local=not is_shared_by_threads
    )
