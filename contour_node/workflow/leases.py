"""How a process shows that it is working on a row, and how others see that it has died.

A listener leases transfers, a worker leases jobs and a sender leases deliveries. The
owner writes its name and the time into the row, and renews the time as it works. A
lease that is not renewed for LEASE_SECONDS may be taken back.

An owner that was only slow may then still report its outcome. So the leases on a job or
a delivery are numbered, and only the latest one counts. A transfer needs no number,
since it never passes to another owner.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

from sqlalchemy import ColumnElement, Select, func, update

from contour_node.store.schema import Delivery, Job, TransferRow
from contour_node.store.store import LEASE_SECONDS, Store, Transaction

Row = TypeVar("Row", TransferRow, Job, Delivery)


@dataclass(frozen=True)
class _Columns:
    """The names of the columns in which a table keeps a lease, besides `owner`."""

    time: str
    number: str = ""
    seconds_ahead: float = 0  # from the last renewal to the time that is stored


_COLUMNS = {
    TransferRow: _Columns(time="alive_at"),
    Job: _Columns(time="alive_at", number="claims"),
    # A delivery stores the end of its lease as the time when it is next due. So if its
    # sender dies, it falls due by itself.
    Delivery: _Columns(time="due_at", number="attempts", seconds_ahead=LEASE_SECONDS),
}


@dataclass(frozen=True)
class Lease:
    """What the owner of a job or a delivery keeps, to show later that it still is."""

    series_id: int
    row_id: int
    number: int


class Leases(Generic[Row]):
    """The leases of one owner on the rows of one table."""

    def __init__(self, store: Store, table: type[Row], owner: str) -> None:
        self._store = store
        self._table: type[Row] = table
        self._owner = owner
        self._columns = _COLUMNS[table]

    def take(self, transaction: Transaction, row: Row) -> None:
        """Become the owner of a new or locked row. This voids any earlier lease."""
        columns = self._columns
        if columns.number:
            last_number = getattr(row, columns.number)
            setattr(row, columns.number, last_number + 1)
        row.owner = self._owner
        setattr(row, columns.time, self._time_to_store(transaction))

    def renew(self, lease: Lease) -> None:
        """Renew a numbered lease, unless it has been lost or given up."""
        number = getattr(self._table, self._columns.number)
        is_latest = number == lease.number
        is_its_row = self._table.id == lease.row_id
        self._renew_where(is_its_row & is_latest)

    def renew_rows(self, row_ids: Sequence[int]) -> None:
        """Renew leases that have no number."""
        if row_ids:
            self._renew_where(self._table.id.in_(row_ids))

    def lock_if_latest(self, transaction: Transaction, lease: Lease) -> Row | None:
        """Lock the series, and return the row unless it is gone or was leased again."""
        transaction.lock_series(lease.series_id)
        row = transaction.session.get(self._table, lease.row_id)
        if row is None:
            return None
        latest_number = getattr(row, self._columns.number)
        if latest_number != lease.number:
            return None
        return row

    def abandoned(self, also_own: bool) -> ColumnElement[bool]:
        """The SQL condition for a job or a transfer whose owner has fallen silent.

        `also_own` is for start-up, when a lease in this owner's name is left over from
        the process that died.
        """
        alive_at = getattr(self._table, self._columns.time)
        now = self._store.clock.steady()
        # A time far ahead was stored by a clock that was wrong, and must not last.
        silent_seconds = func.abs(alive_at - now)
        has_lapsed = silent_seconds > LEASE_SECONDS
        if also_own:
            return has_lapsed | self._is_own()
        return has_lapsed

    def stalled(self, transaction: Transaction) -> ColumnElement[bool]:
        """The SQL condition for a delivery that must not be waited for at start-up.

        Either its lease is left over from the process that died, or it is due later
        than any lease could end.
        """
        due_at = getattr(self._table, self._columns.time)
        is_too_late: ColumnElement[bool] = due_at > self._time_to_store(transaction)
        return self._is_own() | is_too_late

    def _renew_where(self, condition: ColumnElement[bool]) -> None:
        renewal = update(self._table).where(condition, self._is_own())
        with self._store.writing() as transaction:
            new_time = {self._columns.time: self._time_to_store(transaction)}
            transaction.session.execute(renewal.values(new_time))

    def _is_own(self) -> ColumnElement[bool]:
        return self._table.owner == self._owner

    def _time_to_store(self, transaction: Transaction) -> float:
        return transaction.now + self._columns.seconds_ahead


def finds_any(store: Store, query: Select[Row]) -> bool:
    """Look without a lock, so that a process with nothing to do delays no other."""
    with store.reading() as session:
        return session.scalar(query.limit(1)) is not None


def lock_first(transaction: Transaction, query: Select[Row]) -> Row | None:
    """Lock the first row of a query that no other transaction has locked."""
    rows = lock_all(transaction, query.limit(1))
    if not rows:
        return None
    return rows[0]


def lock_all(transaction: Transaction, query: Select[Row]) -> Sequence[Row]:
    """Lock the rows of a query, and pass over those that another transaction has."""
    unlocked = query.with_for_update(skip_locked=True)
    return transaction.session.scalars(unlocked).all()
