from contour_node.network.dimse.stand_in import free_port
from tests.support.nodes import QUIET
from tests.support.servers import orthanc

SECTIONS = """
[source:pacs]
ae_title = ORTHANC
host = 127.0.0.1
query_port = {port}
"""


def test_orthanc_as_source_and_destination(make_node, tmp_path, ct_files):
    node = make_node(port := free_port(), sections=SECTIONS.format(port=port))
    with orthanc(tmp_path / "orthanc", port, node.port) as post:
        stored = [post("/instances", path.read_bytes()) for path in ct_files]
        post("/modalities/node/store", [each["ID"] for each in stored[:9]])
        node.advance(QUIET)
        assert (
            node.job()["reason"]
            == "Images are missing: ORTHANC has 12, and 9 are here."
        )
        post("/modalities/node/store", [stored[0]["ParentSeries"]])
        node.advance(QUIET)
        assert node.job()["state"] == "delivered"
        found = post(
            "/tools/find",
            {"Level": "Series", "Query": {"Modality": "RTSTRUCT"}, "Expand": True},
        )
        assert [series["ParentStudy"] for series in found] == [stored[0]["ParentStudy"]]

        post("/modalities/node/store", [found[0]["ID"]])  # as a forwarding rule would
        node.advance(10 * QUIET)
    assert [
        len(node.events(name)) for name in ("discarded", "contoured", "delivered")
    ] == [1, 1, 1]
