import httpx
import pytest

from opwright_service import Client
from tests.service.helpers import serving


@pytest.fixture(scope="session")
def url(tmp_path_factory):
    with serving(tmp_path_factory.mktemp("service")) as address:
        yield address


@pytest.fixture(scope="session")
def http(url):
    with httpx.Client(base_url=url, timeout=300, trust_env=False) as client:
        yield client


@pytest.fixture(scope="session")
def client(url):
    with Client(url, trust_env=False) as connected:
        yield connected
