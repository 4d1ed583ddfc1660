"""A node at a glance. Nothing here is about a patient."""

import shutil
from dataclasses import dataclass

from sqlalchemy import func, select

from contour_node.config.settings import Settings
from contour_node.store.presence import running_roles
from contour_node.store.schema import Delivery, Job
from contour_node.store.states import State
from contour_node.store.store import Store

NEEDED_ROLES = ("listener", "worker", "sender")


@dataclass(frozen=True)
class Outlet:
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
    destinations: list[Outlet]

    @property
    def missing_roles(self) -> list[str]:
        return [
            role for role in NEEDED_ROLES if not any(name.startswith(role) for name in self.roles)
        ]


def read_status(store: Store, settings: Settings) -> Status:
    with store.reading() as session:
        counts = dict(session.execute(select(Job.state, func.count()).group_by(Job.state)).all())
        waiting = session.scalars(select(Delivery).filter_by(state=State.SENDING)).all()
    outlets = []
    for name, destination in settings.destinations.items():
        own, keys = [each for each in waiting if each.destination == name], destination.keys
        failing = sorted((each.first_tried_at or 0, each.reason) for each in own if each.reason)
        since, problem = failing[0] if failing else (store.clock(), "")
        outlets.append(Outlet(name, keys.address, len(own), round(store.clock() - since), problem))
    jobs = {str(state): counts.get(state, 0) for state in State}
    return Status(
        running_roles(store.data_dir), jobs, shutil.disk_usage(store.data_dir).free / 1e9, outlets
    )
