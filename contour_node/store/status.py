"""The status of a node at a glance. Nothing here is about a patient."""

import shutil
from collections.abc import Sequence
from dataclasses import dataclass

from sqlalchemy import func, select
from sqlalchemy.orm import Session

from contour_node.config.settings import Settings
from contour_node.store.alerts import OpenAlert, count_open_alerts, open_alerts
from contour_node.store.presence import running_roles
from contour_node.store.schema import Delivery, Job
from contour_node.store.states import State
from contour_node.store.store import Store

NEEDED_ROLES = ("listener", "worker", "sender")
BYTES_PER_GB = 1e9
_ALERTS_SHOWN = 20


@dataclass(frozen=True)
class DestinationStatus:
    name: str
    address: str
    waiting: int  # how many deliveries have yet to reach it
    # These two are about the delivery that has been failing longest, if any has.
    failing_seconds: float
    problem: str


@dataclass(frozen=True)
class Status:
    roles: dict[str, str]  # the device of each running role, by the role's name
    jobs: dict[str, int]  # how many there are in each state
    free_gb: float
    destinations: list[DestinationStatus]
    open_alerts: int
    alerts: list[OpenAlert]  # the newest of the open alerts

    @property
    def missing_roles(self) -> list[str]:
        return [role for role in NEEDED_ROLES if not self._is_running(role)]

    def _is_running(self, role: str) -> bool:
        return any(name.startswith(role) for name in self.roles)


def free_gb(store: Store) -> float:
    usage = shutil.disk_usage(store.data_dir)
    return usage.free / BYTES_PER_GB


def read_status(store: Store, settings: Settings) -> Status:
    unsent = select(Delivery).filter_by(state=State.SENDING)
    with store.reading() as session:
        job_counts = _count_jobs_by_state(session)
        deliveries = session.scalars(unsent).all()

    now = store.clock.steady()
    destinations = [
        _destination_status(
            name=name,
            address=destination.keys.address,
            deliveries=deliveries,
            now=now,
        )
        for name, destination in settings.destinations.items()
    ]
    return Status(
        roles=running_roles(store),
        jobs=job_counts,
        free_gb=free_gb(store),
        destinations=destinations,
        open_alerts=count_open_alerts(store),
        alerts=open_alerts(store, limit=_ALERTS_SHOWN),
    )


def _count_jobs_by_state(session: Session) -> dict[str, int]:
    counts = {str(state): 0 for state in State}
    query = select(Job.state, func.count()).group_by(Job.state)
    for state, count in session.execute(query):
        counts[str(state)] = count
    return counts


def _destination_status(
    name: str,
    address: str,
    deliveries: Sequence[Delivery],
    now: float,
) -> DestinationStatus:
    """Sum up those of the unsent deliveries that are for one destination."""
    waiting = [delivery for delivery in deliveries if delivery.destination == name]
    failures = [
        (delivery.first_tried_at or 0, delivery.reason)
        for delivery in waiting
        if delivery.reason
    ]

    failing_seconds = 0
    problem = ""
    if failures:
        failing_since, problem = min(failures)
        failing_seconds = round(now - failing_since)

    return DestinationStatus(
        name=name,
        address=address,
        waiting=len(waiting),
        failing_seconds=failing_seconds,
        problem=problem,
    )
