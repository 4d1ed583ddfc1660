"""The tables. Times are seconds since 1970. A change here needs a migration."""

from typing import Any, ClassVar

from sqlalchemy import JSON, Double, Enum, ForeignKey, Index, Text
from sqlalchemy.orm import DeclarativeBase, Mapped, mapped_column, relationship

from contour_node.store.states import State


class Base(DeclarativeBase):
    type_annotation_map: ClassVar[dict[Any, Any]] = {
        str: Text,
        float: Double,
        dict[str, Any]: JSON,
        list[str]: JSON,
        State: Enum(
            State, native_enum=False, length=16, values_callable=lambda s: list(map(str, s))
        ),
    }

    id: Mapped[int] = mapped_column(primary_key=True, sort_order=-1)


class SeriesRow(Base):
    """A series as sent to one called title. Its row is the lock for all that belongs to it."""

    __tablename__ = "series"
    __table_args__ = ({"sqlite_autoincrement": True},)

    key: Mapped[str] = mapped_column(unique=True)  # names its folder in the spool
    uid: Mapped[str]
    called_ae: Mapped[str]
    calling_ae: Mapped[str] = mapped_column(default="")
    host: Mapped[str] = mapped_column(default="")
    patient_id: Mapped[str]
    modality: Mapped[str]
    # The wait for more images: work may start at the first time, and results leave at the second.
    start_at: Mapped[float | None] = mapped_column(index=True)
    complete_at: Mapped[float | None] = mapped_column(index=True)
    wait_seconds: Mapped[float] = mapped_column(default=0)
    is_complete: Mapped[bool] = mapped_column(default=False)
    broken_at: Mapped[float | None]  # when an association last ended badly
    clean_from: Mapped[float] = mapped_column(default=0)  # when the last good one began
    is_released: Mapped[bool] = mapped_column(default=False)  # an operator vouches that it is whole
    done_at: Mapped[float | None] = mapped_column(index=True)  # since when its images may go

    jobs: Mapped[list["Job"]] = relationship(back_populates="series", order_by="Job.id")
    feeds: Mapped[list["Feed"]] = relationship(cascade="all, delete-orphan")

    @property
    def job(self) -> "Job":
        return self.jobs[-1]

    @property
    def is_broken(self) -> bool:
        return self.broken_at is not None and self.broken_at > self.clean_from


class Feed(Base):
    """An open association that has brought images of a series."""

    __tablename__ = "feeds"
    __table_args__ = ({"sqlite_autoincrement": True},)

    series_id: Mapped[int] = mapped_column(ForeignKey("series.id"), index=True)
    owner: Mapped[str]
    alive_at: Mapped[float]


class Job(Base):
    __tablename__ = "jobs"
    __table_args__ = ({"sqlite_autoincrement": True},)

    series_id: Mapped[int] = mapped_column(ForeignKey("series.id"), index=True)
    state: Mapped[State] = mapped_column(default=State.RECEIVING, index=True)
    reason: Mapped[str] = mapped_column(default="")
    instances: Mapped[int] = mapped_column(default=0)
    announced: Mapped[int] = mapped_column(default=0)  # the count that the audit trail knows
    route: Mapped[str] = mapped_column(default="")
    template: Mapped[str] = mapped_column(default="")
    destinations: Mapped[list[str]] = mapped_column(default=list)
    priority: Mapped[int] = mapped_column(default=0)
    claims: Mapped[int] = mapped_column(default=0)  # only the latest claim may publish
    failures: Mapped[int] = mapped_column(default=0)
    owner: Mapped[str] = mapped_column(default="")
    alive_at: Mapped[float] = mapped_column(default=0)
    images_digest: Mapped[str] = mapped_column(default="")  # what the result was made from
    structures: Mapped[dict[str, Any]] = mapped_column(default=dict)  # in the order of the result
    models: Mapped[str] = mapped_column(default="")
    scanner: Mapped[str] = mapped_column(default="")
    frame_of_reference_uid: Mapped[str] = mapped_column(default="", index=True)
    created_at: Mapped[float]
    updated_at: Mapped[float]

    series: Mapped[SeriesRow] = relationship(back_populates="jobs")
    deliveries: Mapped[list["Delivery"]] = relationship(
        back_populates="job", cascade="all, delete-orphan", order_by="Delivery.id"
    )

    @property
    def has_left_the_node(self) -> bool:
        return any(delivery.exposures for delivery in self.deliveries)


class Delivery(Base):
    """One job's result for one destination: sending, delivered, held, failed or superseded."""

    __tablename__ = "deliveries"
    __table_args__ = (
        Index("ix_deliveries_due", "state", "destination", "due_at"),
        {"sqlite_autoincrement": True},
    )

    job_id: Mapped[int] = mapped_column(ForeignKey("jobs.id"), index=True)
    destination: Mapped[str]
    state: Mapped[State]
    reason: Mapped[str] = mapped_column(default="")
    rtstruct_uid: Mapped[str] = mapped_column(default="")
    files: Mapped[list[str]] = mapped_column(default=list)  # within the series' spool, in order
    attempts: Mapped[int] = mapped_column(default=0)
    exposures: Mapped[int] = mapped_column(default=0)  # attempts that may have reached the peer
    first_tried_at: Mapped[float | None]
    due_at: Mapped[float] = mapped_column(default=0)  # while it is being sent: the lease's end
    owner: Mapped[str] = mapped_column(default="")

    job: Mapped[Job] = relationship(back_populates="deliveries")

    @property
    def rtstruct_file(self) -> str:
        return next(name for name in self.files if name.startswith("results"))


class Alert(Base):
    __tablename__ = "alerts"
    __table_args__ = ({"sqlite_autoincrement": True},)

    text: Mapped[str]
    condition: Mapped[str] = mapped_column(default="", index=True)  # while it lasts
    is_mailed: Mapped[bool] = mapped_column(default=False, index=True)
    is_posted: Mapped[bool] = mapped_column(default=False, index=True)


class Review(Base):
    """What a planner made of one structure: accepted, edited or removed."""

    __tablename__ = "reviews"
    __table_args__ = ({"sqlite_autoincrement": True},)

    job_id: Mapped[int] = mapped_column(ForeignKey("jobs.id"), index=True)
    structure: Mapped[str]
    model: Mapped[str]
    scanner: Mapped[str]
    verdict: Mapped[str]
    dice: Mapped[float]
    hausdorff_mm: Mapped[float | None]


class AuditEvent(Base):
    __tablename__ = "audit_events"
    __table_args__ = ({"sqlite_autoincrement": True},)

    at: Mapped[float]
    event: Mapped[str]
    job_id: Mapped[int | None] = mapped_column(index=True)
    details: Mapped[str]  # as they stand in the log
    # Given on export, since ids need not commit in order.
    number: Mapped[int | None] = mapped_column(unique=True)
    link: Mapped[str] = mapped_column(default="")
