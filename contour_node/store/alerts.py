"""The open alerts: those that nobody has been told of, and nobody has acknowledged."""

from collections.abc import Sequence
from dataclasses import dataclass

from sqlalchemy import func, select

from contour_node.errors import ContourNodeError
from contour_node.store.clock import format_utc
from contour_node.store.schema import Alert
from contour_node.store.store import Store


@dataclass(frozen=True)
class OpenAlert:
    id: int
    raised: str  # the time, in UTC
    text: str


def open_alerts(store: Store, limit: int | None = None) -> list[OpenAlert]:
    """Return the open alerts, oldest first. With a limit, the newest are kept."""
    query = select(Alert).where(Alert.is_open)
    query = query.order_by(Alert.id.desc()).limit(limit)
    with store.reading() as session:
        newest_first = session.scalars(query).all()

    return [
        OpenAlert(
            id=alert.id,
            raised=format_utc(alert.raised_at),
            text=alert.text,
        )
        for alert in reversed(newest_first)
    ]


def count_open_alerts(store: Store) -> int:
    query = select(func.count()).where(Alert.is_open)
    with store.reading() as session:
        return session.scalar(query) or 0


def acknowledge(store: Store, alert_ids: Sequence[int] | None, operator: str) -> int:
    """Close these alerts, or all of them with None, and return how many were closed."""
    query = select(Alert).where(Alert.is_open)
    if alert_ids is not None:
        query = query.where(Alert.id.in_(alert_ids))

    with store.writing() as transaction:
        alerts = transaction.session.scalars(query).all()
        open_ids = {alert.id for alert in alerts}
        unknown_ids = set(alert_ids or ()) - open_ids
        if unknown_ids:
            raise ContourNodeError(f"There is no open alert {min(unknown_ids)}.")

        for alert in alerts:
            alert.is_open = False
            transaction.record(
                "acknowledged",
                alert=alert.id,
                operator=operator,
                reason=alert.text,
            )
    return len(alerts)
