"""Record each acknowledged image, each sign of loss and each object of a delivery."""

import hashlib
import time
from pathlib import Path
from typing import Any

import sqlalchemy as sa
from alembic import context, op

revision = "0002"
down_revision = "0001"

_COUNTING = {"sqlite_autoincrement": True}
_WORD = sa.String(16)
_BATCH = 10_000

# For each table, its new columns with the values that existing rows get.
_ADDED: dict[str, dict[str, tuple[Any, Any]]] = {
    "series": {
        "study_uid": (sa.Text(), ""),
        "count_source": (sa.Text(), ""),
        "count_host": (sa.Text(), ""),
        "phase": (_WORD, "complete"),
        "quiet_at": (sa.Double(), "0"),
        "revision": (sa.Integer(), "1"),
        "content_digest": (sa.Text(), ""),
        "doubts": (sa.JSON(), "[]"),
        "repeats": (sa.JSON(), "[]"),
        "is_resent": (sa.Boolean(), sa.false()),
    },
    "jobs": {
        "patient_id": (sa.Text(), ""),
        "routing_keywords": (sa.JSON(), "[]"),
        "is_recalled": (sa.Boolean(), sa.false()),
    },
    "deliveries": {
        "is_exposed": (sa.Boolean(), sa.false()),
        "has_forwarded": (sa.Boolean(), sa.false()),
    },
    "alerts": {
        "raised_at": (sa.Double(), "0"),
        "told": (sa.JSON(), "[]"),
        "is_open": (sa.Boolean(), sa.false()),
    },
}
_DROPPED = {
    "series": (
        "patient_id",
        "start_at",
        "complete_at",
        "is_complete",
        "broken_at",
        "clean_from",
    ),
    "deliveries": ("files", "exposures"),
    "alerts": ("is_mailed", "is_posted"),
}


def upgrade() -> None:
    _add_tables()
    _add_columns()
    tables = sa.MetaData()
    tables.reflect(op.get_bind())
    _convert_columns(tables)
    _list_images(tables, context.config.attributes["spool"])
    _list_outgoing(tables)
    _drop_columns()


def _add_tables() -> None:
    _add_table(
        "transfers",
        ("series", "series_id"),
        revision=sa.Integer(),
        patient_id=sa.Text(),
        owner=sa.Text(),
        began_at=sa.Double(),
        alive_at=sa.Double(),
    )
    _add_table(
        "images",
        ("series", "series_id"),
        key=sa.Text(),
        file=sa.Text(),
        first_brought=sa.Integer(),
        last_brought=sa.Integer(),
        is_excused=sa.Boolean(),
    )
    op.add_column("images", sa.Column("number", sa.Integer()))
    _add_table(
        "losses",
        ("series", "series_id"),
        sign=_WORD,
        revision=sa.Integer(),
        image_keys=sa.JSON(),
        next_numbers=sa.JSON(),
        is_suspected=sa.Boolean(),
    )
    _add_table("stray_losses", None, details=sa.JSON(), expires_at=sa.Double())
    _add_table(
        "outgoing",
        ("deliveries", "delivery_id"),
        kind=_WORD,
        name=sa.Text(),
        state=_WORD,
        reason=sa.Text(),
        is_unconfirmed=sa.Boolean(),
    )


def _add_table(table: str, parent: tuple[str, str] | None, /, **types: Any) -> None:
    columns = [sa.Column(name, kind, nullable=False) for name, kind in types.items()]
    if parent:
        reference = sa.ForeignKey(f"{parent[0]}.id")
        columns.append(
            sa.Column(parent[1], sa.Integer(), reference, nullable=False, index=True)
        )
    primary_key = sa.Column("id", sa.Integer(), primary_key=True)
    op.create_table(table, primary_key, *columns, sqlite_autoincrement=True)


def _add_columns() -> None:
    for table, columns in _ADDED.items():
        for name, (kind, value) in columns.items():
            op.add_column(
                table, sa.Column(name, kind, nullable=False, server_default=value)
            )
    op.add_column("series", sa.Column("due_at", sa.Double()))


def _convert_columns(tables: sa.MetaData) -> None:
    op.execute(
        "UPDATE jobs SET patient_id = (SELECT patient_id FROM series WHERE id = series_id)"
    )
    op.execute("UPDATE jobs SET is_recalled = true WHERE state = 'superseded'")
    op.execute("UPDATE deliveries SET is_exposed = true WHERE exposures > 0")
    # The section of the source was not recorded, so its title stands in for it.
    op.execute("UPDATE series SET count_source = calling_ae, count_host = host")
    op.execute(
        "UPDATE series SET phase = 'comparing', due_at = 0, quiet_at = coalesce(complete_at, 0) "
        "WHERE NOT is_complete OR complete_at IS NOT NULL"
    )
    alerts = tables.tables["alerts"]
    untold = alerts.update().where(~(alerts.c.is_mailed & alerts.c.is_posted))
    op.execute(untold.values(is_open=True, raised_at=time.time()))
    op.execute(alerts.update().where(alerts.c.is_posted).values(told=["webhook"]))


def _list_images(tables: sa.MetaData, spool: Path) -> None:
    """The spool was the record of what had arrived."""
    connection = op.get_bind()
    series, jobs = tables.tables["series"], tables.tables["jobs"]
    open_feeds = set(connection.scalars(sa.text("SELECT series_id FROM feeds")))
    latest_jobs = sa.select(sa.func.max(jobs.c.id)).group_by(jobs.c.series_id)
    listed = sa.select(series, jobs.c.state, jobs.c.instances, jobs.c.images_digest)
    unchanged = []
    for row in connection.execute(
        listed.join(jobs).where(jobs.c.id.in_(latest_jobs))
    ).all():
        # A second version of an image has a longer name, and must be listed after the first.
        paths = (spool / row.key[:2] / row.key / "images").glob("*.dcm")
        names = [
            p.name
            for p in sorted(paths, key=lambda p: (len(p.name), p.stat().st_mtime))
        ]
        own = {
            "series_id": row.id,
            "first_brought": 0,
            "last_brought": 0,
            "is_excused": False,
        }
        _insert(
            tables, "images", [own | {"key": name[:32], "file": name} for name in names]
        )

        names_digest = hashlib.sha256("".join(sorted(names)).encode()).hexdigest()[:32]
        if row.images_digest and (not names or names_digest == row.images_digest):
            unchanged.append({"series_id": row.id, "digest": row.images_digest})

        is_done = row.state in ("delivered", "ignored", "cancelled")
        is_broken = row.broken_at is not None and row.broken_at > row.clean_from
        is_short = len(names) < row.instances
        has_loss = row.id in open_feeds or (not is_done and (is_broken or is_short))
        if has_loss:
            loss = {
                "sign": "interrupted",
                "revision": 1,
                "image_keys": [],
                "next_numbers": [],
            }
            _insert(
                tables, "losses", [loss | {"series_id": row.id, "is_suspected": False}]
            )
        has_versions = len({name[:32] for name in names}) < len(names)
        if has_versions or (has_loss and row.state != "held"):
            _check_again(tables, row.id)
    if unchanged:
        each = series.update().where(series.c.id == sa.bindparam("series_id"))
        connection.execute(
            each.values(content_digest=sa.bindparam("digest")), unchanged
        )


def _check_again(tables: sa.MetaData, series_id: int) -> None:
    series, jobs = tables.tables["series"], tables.tables["jobs"]
    op.execute(
        series.update()
        .where(series.c.id == series_id)
        .values(phase="comparing", due_at=0)
    )
    under_way = jobs.update().where(jobs.c.state.in_(["queued", "running"]))
    op.execute(
        under_way.where(jobs.c.series_id == series_id).values(
            state="receiving", reason=""
        )
    )


def _list_outgoing(tables: sa.MetaData) -> None:
    """A delivery listed its images, then its RTSTRUCT, then any SEGs."""
    connection, deliveries = op.get_bind(), tables.tables["deliveries"]
    batch = sa.select(deliveries).order_by(deliveries.c.id).limit(_BATCH)
    last_id = 0
    while found := connection.execute(batch.where(deliveries.c.id > last_id)).all():
        last_id = found[-1].id
        _insert(
            tables,
            "outgoing",
            [row for delivery in found for row in _objects_of(delivery)],
        )
    op.execute(
        "UPDATE deliveries SET has_forwarded = true "
        "WHERE is_exposed AND id IN (SELECT delivery_id FROM outgoing WHERE kind = 'image')"
    )


def _objects_of(delivery: Any) -> list[dict[str, Any]]:
    paths = list(map(Path, delivery.files))
    objects = [
        ("image", path.name[:32]) for path in paths if path.parent.name == "images"
    ]
    results = [path.name for path in paths if path.parent.name == "results"]
    objects += [("RTSTRUCT", name) for name in results[:1]]
    objects += [("SEG", name) for name in results[1:]]
    own = {
        "delivery_id": delivery.id,
        "state": "delivered" if delivery.state == "delivered" else "sending",
        "reason": "",
        "is_unconfirmed": delivery.is_exposed,
    }
    return [own | {"kind": kind, "name": name} for kind, name in objects]


def _insert(tables: sa.MetaData, table: str, rows: list[dict[str, Any]]) -> None:
    if rows:
        op.get_bind().execute(tables.tables[table].insert(), rows)


def _drop_columns() -> None:
    op.drop_table("feeds")
    for index in (
        "series_start_at",
        "series_complete_at",
        "alerts_is_mailed",
        "alerts_is_posted",
    ):
        op.drop_index(f"ix_{index}")
    for table, added in _ADDED.items():
        with op.batch_alter_table(table, table_kwargs=_COUNTING) as batch:
            for name in _DROPPED.get(table, ()):
                batch.drop_column(name)
            for name in added:
                batch.alter_column(name, server_default=None)
            if table == "jobs":
                batch.alter_column("images_digest", new_column_name="content_digest")
    for table, column in (
        ("series", "uid"),
        ("series", "due_at"),
        ("jobs", "patient_id"),
        ("losses", "is_suspected"),
        ("alerts", "is_open"),
    ):
        op.create_index(f"ix_{table}_{column}", table, [column])
