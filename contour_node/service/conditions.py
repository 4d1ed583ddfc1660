"""States of the node that someone must put right. Each alerts once, when it begins."""

from sqlalchemy import func, select

from contour_node.config.settings import Settings
from contour_node.store.presence import seconds_since_crash
from contour_node.store.schema import Job, SeriesRow, TransferRow
from contour_node.store.states import State
from contour_node.store.status import free_gb, read_status
from contour_node.store.store import Store


def disk_condition(store: Store, settings: Settings) -> dict[str, str]:
    """This one can be seen without the queue."""
    free, reserve = free_gb(store), settings.node.min_free_gb
    if free < max(reserve, 0.001):
        return {"disk full": "The disk is full, so images are refused."}
    if free < 2 * reserve:
        return {
            "disk": f"The disk has {free:.1f} GB free, and will soon refuse images."
        }
    return {}


def conditions_now(store: Store, settings: Settings) -> dict[str, str]:
    """The text of each alert, by the name of its condition."""
    status = read_status(store, settings)
    patience = settings.alerts.patience_minutes * 60
    stuck_minutes = settings.alerts.stuck_minutes
    found = disk_condition(store, settings) | {
        f"destination {each.name}": f"The destination {each.name} is not taking its deliveries."
        for each in status.destinations
        if each.failing_seconds > patience
    }
    age_of, overdue_seconds = _ages(store)
    if age_of.get(State.RUNNING, 0) > stuck_minutes * 60:
        found["stuck"] = (
            f"A worker has been on one job for over {stuck_minutes:g} minutes."
        )
    if overdue_seconds > stuck_minutes * 60:
        found["stuck series"] = (
            f"A series has been arriving for over {stuck_minutes:g} minutes."
        )
    for role, state, what in (
        ("listener", State.RECEIVING, "Series"),
        ("worker", State.QUEUED, "Jobs"),
        ("sender", State.SENDING, "Results"),
    ):
        if role not in status.missing_roles:
            continue
        if age_of.get(state, 0) > patience:
            found[f"no {role}"] = f"{what} are waiting, and no {role} is running."
        elif seconds_since_crash(store, role) > patience:
            found[f"no {role}"] = f"The {role} has died, and has not come back."
    return found


def _ages(store: Store) -> tuple[dict[State, float], float]:
    """In seconds: of the oldest job in each open state, and of the slowest series."""
    now = store.clock.steady()
    open_states = (State.RECEIVING, State.QUEUED, State.RUNNING, State.SENDING)
    oldest = select(Job.state, func.min(Job.updated_at)).where(
        Job.state.in_(open_states)
    )
    with store.reading() as session:
        age_of = {
            state: now - at for state, at in session.execute(oldest.group_by(Job.state))
        }
        opened_at = session.scalar(select(func.min(TransferRow.began_at)))
        due_at = session.scalar(
            select(func.min(SeriesRow.due_at)).where(SeriesRow.due_at > 0)
        )
    return age_of, now - min(opened_at or now, due_at or now)
