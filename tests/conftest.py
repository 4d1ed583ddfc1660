import os

import pytest
from hypothesis import HealthCheck, settings

from contour_node.imaging.export import write_series
from contour_node.imaging.synthetic import average_head
from tests.support.phantoms import phantom
from tests.support.scans import Scans
from tests.support.servers import postgresql_server

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def _own_data_home(tmp_path_factory):
    os.environ["XDG_DATA_HOME"] = str(tmp_path_factory.mktemp("data-home"))


@pytest.fixture(scope="session")
def scans(tmp_path_factory):
    return Scans(tmp_path_factory.mktemp("scans"))


@pytest.fixture
def ct_files(tmp_path):
    return write_series(phantom(), tmp_path / "ct")


@pytest.fixture(scope="session")
def head():
    return average_head()


@pytest.fixture(scope="session")
def postgresql():
    with postgresql_server() as new_database:
        yield new_database


@pytest.fixture(params=["sqlite", "postgresql"])
def database(request):
    """The `database` setting for an empty queue."""
    return "" if request.param == "sqlite" else request.getfixturevalue("postgresql")()
