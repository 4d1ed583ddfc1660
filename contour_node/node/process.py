"""One role as a process of its own."""

import importlib
import logging
import os
import signal
import threading
from collections.abc import Callable

from contour_node import __version__
from contour_node.config.settings import Settings
from contour_node.node.role import Role, identity
from contour_node.store.operations import record_start
from contour_node.store.store import PRIVATE_UMASK, Store, open_store

STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT)


def prepare_process(name: str) -> None:
    os.umask(PRIVATE_UMASK)
    logging.basicConfig(level=logging.INFO, format=f"%(asctime)s {name}: %(message)s")
    # These would log every sweep, every refused connection, and values from images.
    for library in ("pynetdicom", "pydicom", "highdicom"):
        logging.getLogger(library).setLevel(logging.CRITICAL)
    for library in ("apscheduler", "alembic"):
        logging.getLogger(library).setLevel(logging.ERROR)


def on_stop_signal(stop: Callable[[], None]) -> None:
    # In a thread, since the interrupted code may hold the very lock that `stop` needs.
    for number in STOP_SIGNALS:
        signal.signal(number, lambda *_: threading.Thread(target=stop).start())


def run_role(settings: Settings, name: str) -> None:
    prepare_process(name)
    store = open_store(settings)
    # By name, so that only the worker pays for the pipeline's imports.
    kind: Callable[[Settings, Store, str], Role]
    kind = getattr(importlib.import_module(f"contour_node.node.{name}"), name.title())
    with identity(settings.data_dir, name) as owner:
        role = kind(settings, store, owner)
        record_start(store, owner, settings.digest, __version__)
        on_stop_signal(role.stop)
        role.run()
        # A job that was handed back may still be running in a thread, and need not be waited for.
        os._exit(0)
