"""The role that delivers. Each destination has its own thread, so none can delay another."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from contour_node.config.settings import Destination, Settings
from contour_node.network.dimse import client
from contour_node.service.alerts import Alerter
from contour_node.service.role import ALERT_SECONDS, HEARTBEAT_SECONDS, Role
from contour_node.store.store import Store
from contour_node.workflow.delivery import Send, deliver
from contour_node.workflow.outbox import Attempt, Outbox

_log = logging.getLogger(__name__)


class Sender(Role):
    def __init__(self, settings: Settings, store: Store, owner: str) -> None:
        super().__init__(settings, store)
        self._outbox = Outbox(store, owner, settings.node.give_up_hours)
        self._in_hand: dict[str, Attempt] = {}
        self._served: set[str] = set()
        self._outbox.recover()
        alerter = Alerter(store)
        self.every(ALERT_SECONDS, lambda: alerter.tend(self.settings))
        self.every(HEARTBEAT_SECONDS, self._tend_deliveries)

    def work(self) -> None:
        _log.info("Ready")
        self.use(self.settings)
        self.wait_until_stopped()

    def use(self, settings: Settings) -> None:
        super().use(settings)
        self._outbox.give_up_hours = settings.node.give_up_hours
        for name in settings.destinations.keys() - self._served:
            self._served.add(name)
            self.keep_doing(partial(self._serve, name))

    def _serve(self, name: str) -> bool:
        destination = self.settings.destinations.get(name)
        return destination is not None and self.send_one(destination)

    def send_one(self, destination: Destination) -> bool:
        """Whether a delivery was due."""
        attempt = self._outbox.claim(destination.name)
        if attempt is None:
            return False
        self._in_hand[destination.name] = attempt
        try:
            connect = partial(self._connect, destination)
            deliver(self._outbox, attempt, connect, destination.keys.address)
        finally:
            del self._in_hand[destination.name]
        return True

    @contextmanager
    def _connect(
        self, destination: Destination, paths: Sequence[Path]
    ) -> Iterator[Send]:
        caller, contexts = (
            client.Caller.of(self.settings),
            client.storage_contexts(paths),
        )
        with client.associate(caller, destination.keys, contexts) as association:
            yield partial(client.offer, association)

    def _tend_deliveries(self) -> None:
        for attempt in list(self._in_hand.values()):
            self._outbox.keep_alive(attempt)
        self._outbox.fail_unknown(list(self.settings.destinations))
