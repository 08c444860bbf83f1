from tests.cli.conftest import _no_settings_from_outside, cli, cli_suite, suite  # noqa: F401 - fixtures
