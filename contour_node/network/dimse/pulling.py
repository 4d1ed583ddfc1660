"""Having an archive send past studies: C-FIND, then C-MOVE."""

from typing import Any

from pydicom import Dataset
from pynetdicom import build_context

from contour_node.config.sections import PeerKeys
from contour_node.dicom.instance import text_of
from contour_node.network.dimse import client
from contour_node.network.dimse.counting import STUDY_ROOT_FIND
from contour_node.network.dimse.statuses import SUCCESS

STUDY_ROOT_MOVE = "1.2.840.10008.5.1.4.1.2.2.2"
_KEYWORD_OF_COLUMN = {
    "patient_id": "PatientID",
    "date": "StudyDate",
    "description": "StudyDescription",
    "study_uid": "StudyInstanceUID",
}
_MOVE_SECONDS = 3600  # some archives are silent until the whole study has gone


def find_studies(
    caller: client.Caller,
    archive: PeerKeys,
    **wanted: str,
) -> list[dict[str, Any]]:
    """List the archive's studies that have the `wanted` values, given by keyword."""
    # An empty key matches every study, and asks for its value.
    empty_keys = dict.fromkeys(_KEYWORD_OF_COLUMN.values(), "")
    query = _study_query(empty_keys | wanted)
    contexts = [build_context(STUDY_ROOT_FIND)]
    with client.associate(caller, archive, contexts) as association:
        responses = list(association.send_c_find(query, STUDY_ROOT_FIND))

    final_status, _ = responses[-1]
    _require_success(final_status, "search")
    return [_row_for(study) for _status, study in responses if study]


def move_study(
    caller: client.Caller,
    archive: PeerKeys,
    study_uid: str,
    to_ae: str,
) -> int:
    """Have the archive send a study, and return how many objects it sent."""
    query = _study_query({"StudyInstanceUID": study_uid})
    contexts = [build_context(STUDY_ROOT_MOVE)]
    with client.associate(caller, archive, contexts, _MOVE_SECONDS) as association:
        responses = list(association.send_c_move(query, to_ae, STUDY_ROOT_MOVE))

    final_status, _ = responses[-1]
    _require_success(final_status, f"send the whole study to {to_ae}")
    sent_count = final_status.get("NumberOfCompletedSuboperations")
    return int(sent_count or 0)


def _study_query(keys: dict[str, str]) -> Dataset:
    query = Dataset()
    for keyword, value in keys.items():
        setattr(query, keyword, value)
    query.QueryRetrieveLevel = "STUDY"
    return query


def _row_for(study: Dataset) -> dict[str, Any]:
    return {
        column: text_of(study, keyword)
        for column, keyword in _KEYWORD_OF_COLUMN.items()
    }


def _require_success(status: Dataset, action: str) -> None:
    code = status.get("Status")
    if code is None:  # the archive did not answer
        raise client.PeerError(f"did not {action}")
    if code != SUCCESS:
        raise client.PeerError(f"did not {action} (status 0x{code:04X})")
