import pytest

from tests.cli.conftest import cli  # noqa: F401
from tests.console.conftest import chromium  # noqa: F401
from tests.identity.conftest import _no_credentials_from_outside  # noqa: F401
from tests.sign_in.identity_provider import running_provider


@pytest.fixture(scope="session")
def running(tmp_path_factory):
    with running_provider(tmp_path_factory.mktemp("provider")) as provider:
        yield provider


@pytest.fixture
def provider(running):
    running.reset()
    return running
