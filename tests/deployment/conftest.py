import pytest

from support.servers import service


@pytest.fixture(scope="session")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("deployment")


@pytest.fixture(scope="session")
def server(folder):
    with service(folder) as running:
        yield running
