"""Encoding a result for its destinations. Those that speak one dialect share its files."""

from contour_node.config.settings import Destination, Settings
from contour_node.contouring import ContourResult
from contour_node.dicom.dialect import Dialect
from contour_node.store.schema import Delivery, OutgoingRow
from contour_node.store.spool import Spool, key_in
from contour_node.store.states import Kind, State
from contour_node.workflow.outbox import UNKNOWN_DESTINATION
from contour_node.workflow.work import Claim


def pack(
    result: ContourResult, claim: Claim, settings: Settings, spool: Spool
) -> list[Delivery]:
    """The files are stored now, so that every attempt sends the same bytes."""
    files = _Files(result, spool, claim.key)
    deliveries = []
    for name in claim.destinations:
        destination = settings.destinations.get(name)
        if destination is None:
            reason = UNKNOWN_DESTINATION.format(name)
            deliveries.append(
                Delivery(destination=name, state=State.FAILED, reason=reason)
            )
        elif reason := _off_axial_objection(result, destination):
            deliveries.append(
                Delivery(destination=name, state=State.HELD, reason=reason)
            )
        else:
            deliveries.append(_delivery_to(destination, claim, files))
    return deliveries


class _Files:
    def __init__(self, result: ContourResult, spool: Spool, key: str) -> None:
        self._result = result
        self._spool = spool
        self._key = key
        self._rtstructs: dict[tuple[Dialect, str], tuple[str, str]] = {}
        self._segmentations: dict[Dialect, list[str]] = {}

    def rtstruct(self, dialect: Dialect, replaces_uid: str) -> tuple[str, str]:
        """Its UID and its file's name."""
        if (dialect, replaces_uid) not in self._rtstructs:
            encoded = self._result.encode(dialect, replaces_uid)
            name = self._spool.add_result(self._key, encoded.content)
            self._rtstructs[dialect, replaces_uid] = encoded.uid, name
        return self._rtstructs[dialect, replaces_uid]

    def segmentations(self, dialect: Dialect) -> list[str]:
        if dialect not in self._segmentations:
            self._segmentations[dialect] = [
                self._spool.add_result(self._key, encoded.content)
                for encoded in self._result.encode_segmentations(dialect)
            ]
        return self._segmentations[dialect]


def _delivery_to(destination: Destination, claim: Claim, files: _Files) -> Delivery:
    uid, name = files.rtstruct(
        destination.dialect, claim.replaces.get(destination.name, "")
    )
    objects = []
    if destination.keys.forward_images:
        objects += [
            OutgoingRow(kind=Kind.IMAGE, name=key_in(path.name))
            for path in claim.images
        ]
    objects.append(OutgoingRow(kind=Kind.RTSTRUCT, name=name))
    if destination.keys.seg:
        names = files.segmentations(destination.dialect)
        objects += [OutgoingRow(kind=Kind.SEG, name=each) for each in names]
    return Delivery(
        destination=destination.name,
        state=State.SENDING,
        rtstruct_uid=uid,
        objects=objects,
    )


def _off_axial_objection(result: ContourResult, destination: Destination) -> str:
    setting, volume = destination.keys.non_axial, result.series.volume
    if volume.geometry.is_axial or setting in ("send", volume.modality.lower()):
        return ""
    return (
        "The slices are tilted or not axial, and some planning systems misplace such contours: "
        f"to send them anyway, set non_axial = send in [destination:{destination.name}]."
    )
