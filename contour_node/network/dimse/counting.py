"""Asking a source by C-FIND how many images a series has."""

from pydicom import Dataset
from pynetdicom import build_context

from contour_node.config.sections import PeerKeys, SourceKeys
from contour_node.config.settings import Settings
from contour_node.dicom.series import Series
from contour_node.errors import HoldError
from contour_node.network.dimse import client
from contour_node.workflow.work import Claim

STUDY_ROOT_FIND = "1.2.840.10008.5.1.4.1.2.2.1"


def query_address(settings: Settings, source: SourceKeys, host: str) -> PeerKeys:
    port = source.query_port or 0
    return PeerKeys(
        ae_title=source.ae_title, host=host, port=port, tls=settings.node.tls
    )


def require_source_count(settings: Settings, claim: Claim, series: Series) -> None:
    source = settings.source_to_ask(claim.count_source, claim.calling_ae)
    if source is None:
        return
    peer = query_address(settings, source, claim.count_host)
    query = Dataset()
    query.QueryRetrieveLevel, query.NumberOfSeriesRelatedInstances = "SERIES", None
    for keyword in ("StudyInstanceUID", "SeriesInstanceUID"):
        setattr(query, keyword, series.images[0].text(keyword))
    try:
        with client.associate(
            client.Caller.of(settings), peer, [build_context(STUDY_ROOT_FIND)]
        ) as open_one:
            answers = [
                answer
                for _, answer in open_one.send_c_find(query, STUDY_ROOT_FIND)
                if answer
            ]
        counts = [
            count
            for each in answers
            if (count := each.get("NumberOfSeriesRelatedInstances"))
        ]
        if not counts:
            raise client.PeerError("gave no count")
    except client.PeerError as error:
        raise HoldError(
            f"The number of images could not be confirmed by C-FIND: {error}."
        ) from error
    if max(counts) > (here := len(series.images) + len(series.localizers)):
        raise HoldError(
            f"Images are missing: {source.ae_title} has {max(counts)}, and {here} are here."
        )
