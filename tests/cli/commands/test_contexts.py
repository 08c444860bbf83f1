"""Saved servers: the commands that keep them, the file, and which one a client takes."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from rackwise import Client, InvalidArgumentError
from rackwise._sdk.contexts import Context, contexts_file, editing_contexts, read_contexts
from rackwise.facts.tokens import new_token

PROD = Context("127.0.0.2:7400,127.0.0.3:7400", inventory="127.0.0.2:7401", token=new_token(), ca_pem="prod's")
LAB = Context("127.0.0.4:7400", token=new_token())
FIRST_VERSION = {
    "version": 1,
    "current": "prod",
    "contexts": {
        "prod": {"server": PROD.server, "inventory": PROD.inventory, "token": PROD.token, "ca_pem": "prod's"},
        "lab": {"server": LAB.server, "token": LAB.token},
    },
}


@pytest.fixture(autouse=True)
def saved(monkeypatch, tmp_path, _no_settings_from_outside):
    monkeypatch.delenv("RACKWISE_SERVER")
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))
    contexts_file().parent.mkdir(parents=True)
    contexts_file().write_text(json.dumps(FIRST_VERSION))


def taken(*server, **arguments):
    client = Client(*server, **arguments)
    return client.addresses["scheduler"], client.addresses["inventory"], client.credentials.token


def test_a_client_takes_the_current_context_unless_one_is_named(monkeypatch):
    assert taken() == taken(PROD.server) == (PROD.server, PROD.inventory, PROD.token)
    assert taken(context="lab") == (LAB.server, LAB.server, LAB.token)
    assert taken(context="") == taken(insecure=True) == ("127.0.0.1:7400", "127.0.0.1:7400", "")
    monkeypatch.setenv("RACKWISE_CONTEXT", "lab")
    assert (taken()[2], taken(context="prod")[2]) == (LAB.token, PROD.token)


def test_a_token_goes_only_to_its_own_server_unless_its_context_is_named(monkeypatch):
    assert taken("127.0.0.3:7400")[2] == PROD.token
    assert taken(LAB.server)[2] == LAB.token
    assert taken("127.0.0.9:7400")[2] == taken("127.0.0.3:7400,127.0.0.9:7400")[2] == ""
    assert taken("127.0.0.9:7400", context="lab") == ("127.0.0.9:7400", "127.0.0.9:7400", LAB.token)
    monkeypatch.setenv("RACKWISE_SERVER", "127.0.0.9:7400")
    assert taken()[2] == ""


def test_variables_win_over_the_current_context_but_not_over_one_that_is_an_argument(monkeypatch):
    monkeypatch.setenv("RACKWISE_TOKEN", token := new_token())
    monkeypatch.setenv("RACKWISE_INVENTORY", "127.0.0.9:7401")
    assert taken() == (PROD.server, "127.0.0.9:7401", token)
    assert Client().credentials.ca_pem == PROD.ca_pem
    assert taken(context="prod") == (PROD.server, PROD.inventory, PROD.token)


def test_a_named_state_folder_wins_over_the_current_context_if_it_has_a_token(tmp_path):
    assert taken(state=tmp_path)[2] == PROD.token
    (tmp_path / "admin.token").write_text(token := new_token())
    assert taken(state=tmp_path) == ("127.0.0.1:7400", "127.0.0.1:7400", token)


def test_contexts_are_made_used_shown_and_removed(cli, cli_suite):
    assert cli("contexts", "set", "here").status == 2
    assert f"Server {cli_suite.address}" in cli("contexts", "set", "here", "--server", cli_suite.address).rows()
    assert cli("--context", "here", "stats").rows()[0] == cli("stats", "--context", "here").rows()[0] == "Nodes 4"
    cli("contexts", "use", "here").rows()
    assert cli("stats").rows()[0] == "Nodes 4"
    assert cli("contexts").rows()[1:3] == [f"* here {cli_suite.address} no", f"lab {LAB.server} yes"]
    changed = cli("contexts", "set", "prod", "--facility", "127.0.0.2:7402", "-o", "json")
    assert changed.json()["context"]["inventory"] == PROD.inventory
    assert read_contexts().by_name["prod"].token == PROD.token
    assert PROD.token not in changed.out + cli("contexts", "prod").out + cli("contexts", "-o", "json").out
    assert cli("contexts", "rm", "here").rows() == ["Removed here. No context is current."]
    assert contexts_file().stat().st_mode & 0o777 == 0o600


def test_no_context_need_be_current(cli):
    cli("contexts", "use", "--none").rows()
    assert taken() == ("127.0.0.1:7400", "127.0.0.1:7400", "")
    assert "contexts use" in cli("contexts", "show").err


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["stats", "--context", "prd"], "did you mean prod?"),
        (["contexts", "use", "prd"], "`rackwise contexts` lists them"),
        (["contexts", "set", "a b", "-s", "127.0.0.1:1"], "name is 'a b'"),
        (["contexts", "set", "prod", "--inventory", ","], "from 1 to 8 addresses"),
    ],
)
def test_bad_input_changes_nothing(cli, words, cause):
    done = cli(*words)
    assert (done.status, cause in done.err) == (2, True)
    assert json.loads(contexts_file().read_text()) == FIRST_VERSION


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ('{"version": 1,', "line 1"),
        ("[]", "no version"),
        (json.dumps(FIRST_VERSION | {"version": 2}), "version is 2"),
        (json.dumps(FIRST_VERSION | {"current": "gone"}), "'gone'"),
        (json.dumps(FIRST_VERSION).replace("inventory", "inventry"), "did you mean inventory?"),
        (json.dumps(FIRST_VERSION).replace(LAB.token, "secret"), "token of context lab is not a Rackwise token"),
    ],
    ids=["cut", "foreign", "newer", "current", "key", "token"],
)
def test_a_broken_file_is_named_and_left_as_it_is(cli, content, cause):
    contexts_file().write_text(content)
    with pytest.raises(InvalidArgumentError, match="Mend it"):
        Client()
    done = cli("contexts", "use", "lab")
    assert (done.status, cause in done.err, str(contexts_file()) in done.err) == (2, True, True)
    assert contexts_file().read_text() == content


def test_changes_at_the_same_time_are_all_kept():
    def add(number):
        with editing_contexts() as contexts:
            contexts.by_name[f"new{number}"] = LAB

    with ThreadPoolExecutor(8) as threads:
        list(threads.map(add, range(8)))
    assert len(read_contexts().by_name) == 10
