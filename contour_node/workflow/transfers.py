"""What an association reports: whose images it brought, and which may have been lost."""

import threading
from dataclasses import dataclass, field

from contour_node.store.spool import key_of
from contour_node.store.states import Sign


@dataclass(frozen=True)
class Peer:
    calling_ae: str
    called_ae: str  # in upper case
    host: str

    def __str__(self) -> str:
        return f"{self.calling_ae}@{self.host}"


@dataclass(frozen=True)
class Arrival:
    """A series, as the first image of a transfer describes it."""

    series_uid: str
    called_ae: str
    calling_ae: str
    host: str
    patient_id: str
    modality: str
    study_uid: str = ""
    count_source: str = ""  # the source's name, if it answers C-FIND

    @property
    def key(self) -> str:
        return key_of(self.series_uid, self.called_ae)

    @property
    def peer(self) -> Peer:
        return Peer(self.calling_ae, self.called_ae, self.host)


@dataclass(frozen=True)
class Stored:
    """An image that was acknowledged."""

    file: str
    number: int | None = None


@dataclass(frozen=True)
class Lost:
    """A sign of loss, with all that is known of the image that it cost."""

    sign: Sign
    image_keys: tuple[str, ...] = ()  # two, where the command and the data set disagree
    is_suspected: bool = False  # its series is not known
    patient_id: str = ""
    study_uid: str = ""

    def may_belong_to(self, patient_id: str, study_uid: str) -> bool:
        pairs = ((self.patient_id, patient_id), (self.study_uid, study_uid))
        return all(ours == theirs for ours, theirs in pairs if ours and theirs)


@dataclass(eq=False)
class Transfer:
    """The part of an association that concerns one series."""

    arrival: Arrival
    stored: list[Stored] = field(default_factory=list)
    lost: list[Lost] = field(default_factory=list)
    # The association broke off only after it had gone on to another series.
    is_before_abort: bool = False
    is_in_backlog: bool = False  # its beginning could not be recorded at first
    # Known once the queue has recorded that it began.
    row_id: int | None = None
    series_id: int = 0
    revision: int = 0
    lock: threading.Lock = field(
        default_factory=threading.Lock
    )  # so that it begins only once
