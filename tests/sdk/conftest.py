import pytest

from rackwise import AsyncClient, Client
from tests.deployments import SMALL_FLEET, Embedded, release_everything
from tests.sdk.blocking import Blocking
from tests.sdk.relay import Relay

MORE_THAN_A_PAGE = {"name": "t", "count": 17, "gpus": 64, "model": "T4", "attestation": "none"}


@pytest.fixture(scope="session")
def sdk_suite(tmp_path_factory):
    fleet = SMALL_FLEET | {"nodes": [*SMALL_FLEET["nodes"], MORE_THAN_A_PAGE]}
    with Embedded(tmp_path_factory.mktemp("sdk"), fleet) as suite:
        yield suite


@pytest.fixture
def suite(sdk_suite):
    yield sdk_suite
    with sdk_suite.client() as client:
        release_everything(client)


@pytest.fixture
def operator(suite):
    with suite.client() as client:
        yield client


@pytest.fixture
def relay(suite):
    with Relay(suite.address) as relay:
        yield relay


@pytest.fixture(params=["sync", "async"])
def connect(request):
    """Makes clients of one kind. Each test that uses it runs with both."""
    clients = []

    def make(*arguments, **options):
        if request.param == "sync":
            clients.append(Client(*arguments, **options))
        else:
            clients.append(Blocking(AsyncClient(*arguments, **options)))
        return clients[-1]

    yield make
    for client in clients:
        client.__exit__(None, None, None)


@pytest.fixture
def client(connect, suite):
    return connect(suite.address)
