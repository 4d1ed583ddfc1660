"""A node at a glance. Nothing here is about a patient."""

import shutil
from dataclasses import dataclass

from sqlalchemy import func, select

from contour_node.config.settings import Settings
from contour_node.store.alerts import OpenAlert, count_open_alerts, open_alerts
from contour_node.store.presence import running_roles
from contour_node.store.schema import Delivery, Job
from contour_node.store.states import State
from contour_node.store.store import Store

NEEDED_ROLES = ("listener", "worker", "sender")
_ALERTS_SHOWN = 20


@dataclass(frozen=True)
class DestinationStatus:
    name: str
    address: str
    waiting: int
    failing_seconds: float
    problem: str


@dataclass(frozen=True)
class Status:
    roles: dict[str, str]
    jobs: dict[str, int]
    free_gb: float
    destinations: list[DestinationStatus]
    open_alerts: int
    alerts: list[OpenAlert]  # the newest of them

    @property
    def missing_roles(self) -> list[str]:
        return [
            role
            for role in NEEDED_ROLES
            if not any(name.startswith(role) for name in self.roles)
        ]


def free_gb(store: Store) -> float:
    return shutil.disk_usage(store.data_dir).free / 1e9


def read_status(store: Store, settings: Settings) -> Status:
    with store.reading() as session:
        counts = dict(
            session.execute(select(Job.state, func.count()).group_by(Job.state)).all()
        )
        waiting = session.scalars(select(Delivery).filter_by(state=State.SENDING)).all()
    now = store.clock.steady()
    destinations = []
    for name, destination in settings.destinations.items():
        own, keys = (
            [each for each in waiting if each.destination == name],
            destination.keys,
        )
        failing = sorted(
            (each.first_tried_at or 0, each.reason) for each in own if each.reason
        )
        since, problem = failing[0] if failing else (now, "")
        destinations.append(
            DestinationStatus(name, keys.address, len(own), round(now - since), problem)
        )
    jobs = {str(state): counts.get(state, 0) for state in State}
    return Status(
        running_roles(store),
        jobs,
        free_gb(store),
        destinations,
        count_open_alerts(store),
        open_alerts(store, _ALERTS_SHOWN),
    )
