import pytest

from contour_node.network.dimse.stand_in import StandIn
from tests.support.nodes import SteppedNode


@pytest.fixture
def tps():
    stand_in = StandIn()
    yield stand_in
    stand_in.close()


@pytest.fixture
def make_node(tmp_path, tps):
    nodes = []

    def make(tps_port=tps.port, **options):
        nodes.append(SteppedNode(tmp_path, tps_port, **options))
        return nodes[-1]

    yield make
    for node in nodes:
        node.close()


@pytest.fixture
def node(make_node):
    return make_node()
