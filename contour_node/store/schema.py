"""The tables. A change here needs a migration.

Times are steady seconds (see `clock`), except those that people read: `Job.created_at`,
`Alert.raised_at` and `AuditEvent.at` are seconds since 1970.
"""

from enum import StrEnum
from typing import Any, ClassVar

from sqlalchemy import JSON, Double, Enum, ForeignKey, Index, Text
from sqlalchemy.orm import DeclarativeBase, Mapped, mapped_column, relationship

from contour_node.store.states import Kind, Phase, Sign, State


def _stored_as_text(words: type[StrEnum]) -> Enum:
    values = [word.value for word in words]
    return Enum(words, native_enum=False, length=16, values_callable=lambda _: values)


class Base(DeclarativeBase):
    type_annotation_map: ClassVar[dict[Any, Any]] = {
        str: Text,
        float: Double,
        dict[str, Any]: JSON,
        list[str]: JSON,
        list[int]: JSON,
        list[float]: JSON,
        **{words: _stored_as_text(words) for words in (State, Phase, Sign, Kind)},
    }

    id: Mapped[int] = mapped_column(primary_key=True, sort_order=-1)


class SeriesRow(Base):
    """A series as sent to one called title. Its row is the lock for all that belongs to it."""

    __tablename__ = "series"
    __table_args__ = ({"sqlite_autoincrement": True},)

    key: Mapped[str] = mapped_column(unique=True)  # names its folder in the spool
    uid: Mapped[str] = mapped_column(index=True)
    study_uid: Mapped[str] = mapped_column(default="")
    modality: Mapped[str]
    called_ae: Mapped[str]
    calling_ae: Mapped[str] = mapped_column(default="")  # of the latest transfer
    host: Mapped[str] = mapped_column(default="")
    # The source that is asked by C-FIND how many images there are, as it was admitted.
    count_source: Mapped[str] = mapped_column(default="")
    count_host: Mapped[str] = mapped_column(default="")

    # Only `workflow.phases` writes these five.
    phase: Mapped[Phase] = mapped_column(default=Phase.ARRIVING)
    due_at: Mapped[float | None] = mapped_column(index=True)  # when the phase may end
    quiet_at: Mapped[float] = mapped_column(default=0)  # when the quiet period ends
    wait_seconds: Mapped[float] = mapped_column(default=0)  # how long that period is
    revision: Mapped[int] = mapped_column(
        default=0
    )  # counts what has happened to the series

    # Of the images that a result was made from. It is emptied when they may have changed.
    content_digest: Mapped[str] = mapped_column(default="")
    doubts: Mapped[list[str]] = mapped_column(
        default=list
    )  # warnings for its next result
    is_released: Mapped[bool] = mapped_column(
        default=False
    )  # an operator vouches that it is whole
    is_resent: Mapped[bool] = mapped_column(
        default=False
    )  # images await their comparison
    repeats: Mapped[list[float]] = mapped_column(
        default=list
    )  # when it lately was sent again
    done_at: Mapped[float | None] = mapped_column(
        index=True
    )  # since when its images may go

    jobs: Mapped[list["Job"]] = relationship(back_populates="series", order_by="Job.id")
    transfers: Mapped[list["TransferRow"]] = relationship(cascade="all, delete-orphan")
    images: Mapped[list["ImageRow"]] = relationship(
        cascade="all, delete-orphan", order_by="ImageRow.id"
    )
    losses: Mapped[list["Loss"]] = relationship(
        cascade="all, delete-orphan", order_by="Loss.id"
    )

    @property
    def job(self) -> "Job":
        """The latest. All earlier ones are superseded."""
        return self.jobs[-1]

    @property
    def current_images(self) -> list["ImageRow"]:
        """The latest version of each image that counts, in the order in which they came."""
        latest = {image.key: image for image in self.images}
        return [image for image in latest.values() if not image.is_excused]

    @property
    def has_versions(self) -> bool:
        """Whether an image has come again with other bytes, which are yet to be compared."""
        return len({image.key for image in self.images}) < len(self.images)

    @property
    def peer(self) -> str:
        return f"{self.calling_ae}@{self.host}"


class TransferRow(Base):
    """An open association that is bringing images of a series."""

    __tablename__ = "transfers"
    __table_args__ = ({"sqlite_autoincrement": True},)

    series_id: Mapped[int] = mapped_column(ForeignKey("series.id"), index=True)
    revision: Mapped[int]  # of the series, when it began
    patient_id: Mapped[str]
    owner: Mapped[str]
    began_at: Mapped[float]
    alive_at: Mapped[float]


class ImageRow(Base):
    """An image that was acknowledged. Until they are compared, a UID can have several rows."""

    __tablename__ = "images"
    __table_args__ = ({"sqlite_autoincrement": True},)

    series_id: Mapped[int] = mapped_column(ForeignKey("series.id"), index=True)
    key: Mapped[str]  # a hash of its UID
    file: Mapped[str]  # within the series' images
    number: Mapped[int | None]  # its InstanceNumber, if it is a single slice
    # The revisions at which the first and the latest transfer that brought this file began.
    first_brought: Mapped[int]
    last_brought: Mapped[int]
    is_excused: Mapped[bool] = mapped_column(
        default=False
    )  # lost, and released without it


class Loss(Base):
    """A sign that a series is not whole. It stands until something answers it."""

    __tablename__ = "losses"
    __table_args__ = ({"sqlite_autoincrement": True},)

    series_id: Mapped[int] = mapped_column(ForeignKey("series.id"), index=True)
    sign: Mapped[Sign]
    revision: Mapped[int]  # only a transfer that began after this can answer it
    image_keys: Mapped[list[str]] = mapped_column(
        default=list
    )  # the lost image has one of these
    next_numbers: Mapped[list[int]] = mapped_column(
        default=list
    )  # that the sender had next
    is_suspected: Mapped[bool] = mapped_column(
        default=False, index=True
    )  # it may be another's


class StrayLoss(Base):
    """A lost image of no known series. It may belong to the next that its sender begins."""

    __tablename__ = "stray_losses"
    __table_args__ = ({"sqlite_autoincrement": True},)

    details: Mapped[dict[str, Any]]
    expires_at: Mapped[float]


class Job(Base):
    __tablename__ = "jobs"
    __table_args__ = ({"sqlite_autoincrement": True},)

    series_id: Mapped[int] = mapped_column(ForeignKey("series.id"), index=True)
    patient_id: Mapped[str] = mapped_column(default="", index=True)
    state: Mapped[State] = mapped_column(default=State.RECEIVING, index=True)
    reason: Mapped[str] = mapped_column(default="")
    instances: Mapped[int] = mapped_column(default=0)
    announced: Mapped[int] = mapped_column(
        default=0
    )  # the count that the audit trail knows
    route: Mapped[str] = mapped_column(default="")
    template: Mapped[str] = mapped_column(default="")
    destinations: Mapped[list[str]] = mapped_column(default=list)
    priority: Mapped[int] = mapped_column(default=0)
    claims: Mapped[int] = mapped_column(default=0)  # only the latest claim may publish
    failures: Mapped[int] = mapped_column(default=0)
    owner: Mapped[str] = mapped_column(default="")
    alive_at: Mapped[float] = mapped_column(default=0)
    content_digest: Mapped[str] = mapped_column(
        default=""
    )  # what the result was made from
    routing_keywords: Mapped[list[str]] = mapped_column(
        default=list
    )  # that this digest covers
    is_recalled: Mapped[bool] = mapped_column(
        default=False
    )  # an alert has warned of its result
    structures: Mapped[dict[str, Any]] = mapped_column(
        default=dict
    )  # in the order of the result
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
        return any(each.is_exposed or each.has_forwarded for each in self.deliveries)


class Delivery(Base):
    """One job's result for one destination."""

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
    attempts: Mapped[int] = mapped_column(default=0)
    is_exposed: Mapped[bool] = mapped_column(
        default=False
    )  # the peer may have the result
    has_forwarded: Mapped[bool] = mapped_column(
        default=False
    )  # it may have some of the images
    first_tried_at: Mapped[float | None]
    due_at: Mapped[float] = mapped_column(
        default=0
    )  # while it is being sent: the lease's end
    owner: Mapped[str] = mapped_column(default="")

    job: Mapped[Job] = relationship(back_populates="deliveries")
    objects: Mapped[list["OutgoingRow"]] = relationship(
        cascade="all, delete-orphan", order_by="OutgoingRow.id"
    )

    @property
    def rtstruct(self) -> "OutgoingRow":
        return next(each for each in self.objects if each.kind == Kind.RTSTRUCT)


class OutgoingRow(Base):
    """One object of a delivery: sending, delivered, held after a warning, or failed."""

    __tablename__ = "outgoing"
    __table_args__ = ({"sqlite_autoincrement": True},)

    delivery_id: Mapped[int] = mapped_column(ForeignKey("deliveries.id"), index=True)
    kind: Mapped[Kind]
    name: Mapped[str]  # an image's key, or a file within the series' results
    state: Mapped[State] = mapped_column(default=State.SENDING)
    reason: Mapped[str] = mapped_column(default="")
    is_unconfirmed: Mapped[bool] = mapped_column(
        default=False
    )  # the peer may have it already


class Alert(Base):
    __tablename__ = "alerts"
    __table_args__ = ({"sqlite_autoincrement": True},)

    text: Mapped[str]
    raised_at: Mapped[float] = mapped_column(default=0)
    condition: Mapped[str] = mapped_column(default="", index=True)  # while it lasts
    told: Mapped[list[str]] = mapped_column(default=list)  # the recipients that have it
    is_open: Mapped[bool] = mapped_column(
        default=True, index=True
    )  # until told or acknowledged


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
