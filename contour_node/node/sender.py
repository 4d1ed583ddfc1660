"""The role that delivers. Each destination has its own thread, so none can delay another."""

import logging
from functools import partial

from contour_node.config.settings import Destination, Settings
from contour_node.node import client
from contour_node.node.alerts import tend_alerts
from contour_node.node.role import ALERT_SECONDS, HEARTBEAT_SECONDS, Role
from contour_node.store.outbox import Outbox, Outcome, Parcel
from contour_node.store.store import Store

_log = logging.getLogger(__name__)


class Sender(Role):
    def __init__(self, settings: Settings, store: Store, owner: str) -> None:
        super().__init__(settings, store)
        self._outbox = Outbox(store, owner, settings.node.give_up_hours)
        self._in_hand: dict[str, Parcel] = {}
        self._served: set[str] = set()
        self._outbox.recover()
        self.every(ALERT_SECONDS, lambda: tend_alerts(store, self.settings))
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
        parcel = self._outbox.claim(destination.name)
        if parcel is None:
            return False
        self._in_hand[destination.name] = parcel
        try:
            outcome, problem = self._send(parcel, destination)
        finally:
            del self._in_hand[destination.name]
        reason = problem and f"{destination.name}: {problem}."
        self._outbox.finish(parcel, outcome, reason, destination.keys.address)
        return True

    def _send(self, parcel: Parcel, destination: Destination) -> tuple[Outcome, str]:
        outcome, problem = Outcome.UNREACHED, ""
        try:
            contexts = client.storage_contexts(parcel.files)
            with client.associate(
                client.Caller.of(self.settings), destination.keys, contexts
            ) as peer:
                for path in parcel.files:
                    is_result = self.store.spool.is_result(path)
                    outcome = Outcome.UNCONFIRMED if is_result else outcome
                    status = client.store(peer, path)
                    if status and is_result:
                        problem = f"the peer stored it with warning 0x{status:04X}; check it there"
        except client.PeerError as error:
            return outcome, str(error)
        except Exception as error:
            _log.exception("Cannot send to %s", destination.name)
            return outcome, f"sending failed ({type(error).__name__})"
        return (Outcome.ALTERED if problem else Outcome.STORED), problem

    def _tend_deliveries(self) -> None:
        for parcel in list(self._in_hand.values()):
            self._outbox.keep_alive(parcel)
        self._outbox.fail_unknown(list(self.settings.destinations))
