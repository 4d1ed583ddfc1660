"""Having an archive send past studies: C-FIND, then C-MOVE."""

from typing import Any

from pydicom import Dataset
from pynetdicom import build_context

from contour_node.config.sections import PeerKeys
from contour_node.dicom.instance import text_of
from contour_node.network.dimse import client
from contour_node.network.dimse.counting import STUDY_ROOT_FIND

STUDY_ROOT_MOVE = "1.2.840.10008.5.1.4.1.2.2.2"
_SHOWN = {
    "patient_id": "PatientID",
    "date": "StudyDate",
    "description": "StudyDescription",
    "study_uid": "StudyInstanceUID",
}
_MOVE_SECONDS = 3600  # some archives are silent until the whole study has gone


def find_studies(
    caller: client.Caller, archive: PeerKeys, **wanted: str
) -> list[dict[str, Any]]:
    query = _study_query(**dict.fromkeys(_SHOWN.values(), "") | wanted)
    with client.associate(
        caller, archive, [build_context(STUDY_ROOT_FIND)]
    ) as association:
        answers = list(association.send_c_find(query, STUDY_ROOT_FIND))
    _require_success(answers[-1][0], "search")
    return [
        {name: text_of(study, key) for name, key in _SHOWN.items()}
        for _, study in answers
        if study
    ]


def move_study(
    caller: client.Caller, archive: PeerKeys, study_uid: str, to_ae: str
) -> int:
    """The number of objects that were sent."""
    with client.associate(
        caller, archive, [build_context(STUDY_ROOT_MOVE)], _MOVE_SECONDS
    ) as association:
        *_, (status, _) = association.send_c_move(
            _study_query(StudyInstanceUID=study_uid), to_ae, STUDY_ROOT_MOVE
        )
    _require_success(status, f"send the whole study to {to_ae}")
    return int(status.get("NumberOfCompletedSuboperations") or 0)


def _study_query(**keys: str) -> Dataset:
    query = Dataset()
    for keyword, value in (keys | {"QueryRetrieveLevel": "STUDY"}).items():
        setattr(query, keyword, value)
    return query


def _require_success(status: Dataset, action: str) -> None:
    if (code := status.get("Status")) != 0:
        raise client.PeerError(
            f"did not {action}" + (f" (status 0x{code:04X})" if code else "")
        )
