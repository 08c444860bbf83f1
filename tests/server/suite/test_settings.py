"""Flags win over the environment, which wins over the file; and a wrong setting is traced to its source."""

import pytest

from rackwise import InvalidArgumentError
from rackwise_server.suite.settings import load_settings


@pytest.fixture
def config(tmp_path):
    def write(text):
        (tmp_path / "config.yaml").write_text(text)
        return tmp_path / "config.yaml"

    return write


def test_flags_win_over_the_environment_which_wins_over_the_file(config, monkeypatch):
    file = config("stale_seconds: 1\nverdict_seconds: 1\nnonce_seconds: 1\nlisten: from-file\ninsecure: yes")
    for name in "VERDICT_SECONDS", "NONCE_SECONDS", "LISTEN":
        monkeypatch.setenv(f"RACKWISE_{name}", "2")
    settings = load_settings(file, {"nonce_seconds": "3"}, {"listen": "from-flag", "insecure": False, "state": None})
    assert (settings.stale_seconds, settings.verdict_seconds, settings.nonce_seconds) == (1, 2, 3)
    assert (settings.listen, settings.insecure) == ("from-flag", True)


def test_labels_of_all_three_sources_are_merged_and_stay_text(config, monkeypatch):
    monkeypatch.setenv("RACKWISE_LABELS", '{"room": "env", "rack": "env"}')
    file = config("labels: {site: no, row: 010, room: file, pdu: [p1, p2]}")
    labels = load_settings(file, {}, {"labels": {"rack": "flag"}}).labels
    assert labels == {"site": "no", "row": "010", "room": "env", "rack": "flag", "pdu": "p1,p2"}


def test_set_takes_lists():
    assert load_settings(None, {"quarantine_xids": "[13, 31]"}, {}).quarantine_xids == {13, 31}


def test_a_path_in_the_file_may_begin_with_the_home_folder(config, monkeypatch, tmp_path):
    monkeypatch.setenv("HOME", str(tmp_path))
    settings = load_settings(config("state: ~/state\nsocket: ~/node.sock"), {}, {})
    assert (settings.state, settings.socket) == (tmp_path / "state", tmp_path / "node.sock")


@pytest.mark.parametrize(
    ("text", "assignments", "variables", "message"),
    [
        ("insecure: true\nstale_second: 1", {}, {}, "line 2: stale_second is an unknown field.*stale_seconds"),
        ("stale_seconds: soon", {}, {}, "line 1: stale_seconds is 'soon'"),
        ("_env_prefix: X", {}, {}, "_env_prefix is an unknown field"),
        ("stale_seconds: 1", {}, {"RACKWISE_STALE_SECONDS": "-1"}, "from RACKWISE_STALE_SECONDS"),
        ("", {}, {"RACKWISE_LABELS": "a=b"}, "not valid JSON.*labels"),
        ("", {"stale_seconds": "nan"}, {}, "stale_seconds is 'nan'"),
        ("", {"labels": "{a: "}, {}, "--set labels"),
        ("", {"silence_seconds": "1"}, {}, "twice heartbeat_seconds"),
    ],
)
def test_a_wrong_setting_is_named_with_its_source(config, monkeypatch, text, assignments, variables, message):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    with pytest.raises(InvalidArgumentError, match=message):
        load_settings(config(text), assignments, {})


def test_the_server_flag_wins_over_its_variable(cli, cli_suite):
    assert cli("stats", "-s", cli_suite.address, "-o", "json").json()["nodes"] == 4
