"""The alerts that nobody has been told of, and that nobody has acknowledged."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime

from sqlalchemy import func, select, true

from contour_node.errors import ContourNodeError
from contour_node.store.schema import Alert
from contour_node.store.store import Store


@dataclass(frozen=True)
class OpenAlert:
    id: int
    raised: str
    text: str


def open_alerts(store: Store, limit: int | None = None) -> list[OpenAlert]:
    """The newest so many, oldest first."""
    newest = select(Alert).where(Alert.is_open).order_by(Alert.id.desc()).limit(limit)
    with store.reading() as session:
        alerts = session.scalars(newest).all()
    return [OpenAlert(each.id, _time_of(each), each.text) for each in reversed(alerts)]


def count_open_alerts(store: Store) -> int:
    with store.reading() as session:
        return session.scalar(select(func.count()).where(Alert.is_open)) or 0


def acknowledge(store: Store, alert_ids: Sequence[int] | None, operator: str) -> int:
    """Closes these alerts, or all with None, and returns how many they were."""
    chosen = true() if alert_ids is None else Alert.id.in_(alert_ids)
    with store.writing() as transaction:
        alerts = transaction.session.scalars(
            select(Alert).where(Alert.is_open, chosen)
        ).all()
        if unknown := set(alert_ids or ()) - {alert.id for alert in alerts}:
            raise ContourNodeError(f"There is no open alert {min(unknown)}.")
        for alert in alerts:
            alert.is_open = False
            transaction.record(
                "acknowledged", alert=alert.id, operator=operator, reason=alert.text
            )
    return len(alerts)


def _time_of(alert: Alert) -> str:
    return datetime.fromtimestamp(alert.raised_at, UTC).isoformat(timespec="seconds")
