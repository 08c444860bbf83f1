"""pools, mig, the sharing flags of allocate, and the pools of a fleet file."""

import pytest

from rackwise import Pool, RackwiseError
from tests.deployments import Embedded, release_everything

LAB = {"name": "lab", "nodes": ["h2"], "sharing_ratio": 4, "optimization": "balanced", "time_quantum_ms": 200}
FLEET = {
    "nodes": [
        {"name": "h", "count": 2, "gpus": 4, "model": "H100-80GB", "labels": {"site": "fra", "rack": "r1"}},
        {"name": "on", "gpus": 1, "model": "A100-40GB", "mig_mode": "on"},
        {"name": "off", "gpus": 1, "model": "A30-24GB", "mig_mode": "off"},
        {"name": "l", "gpus": 2, "model": "L4", "memory_mib": 23034},
    ],
    "pools": [LAB],
}


@pytest.fixture(scope="module")
def sharing_suite(tmp_path_factory):
    with Embedded(tmp_path_factory.mktemp("sharing"), FLEET) as suite:
        yield suite
        assert suite.violations() == []


@pytest.fixture(autouse=True)
def client(_no_settings_from_outside, sharing_suite, monkeypatch):
    monkeypatch.setenv("RACKWISE_SERVER", sharing_suite.address)
    with sharing_suite.client() as client:
        pools = [status.pool for status in client.list_pools() if status.pool.name != "default"]
        yield client
        release_everything(client)
        for card in list(client.list_mig_cards()):
            client.reset_partition(card.device_uuid)
        client.apply_pools(pools, prune=True, release=[each.pool.name for each in client.list_pools()])
        client.apply_budgets([], prune=True)


@pytest.fixture
def apply(cli, tmp_path):
    def run(text, *flags):
        (tmp_path / "pools.yaml").write_text(text)
        return cli("apply", "-f", tmp_path / "pools.yaml", *flags)

    return run


def shard_of(cli, command):
    return cli("allocate", *command.split(), "-o", "json").json()["allocation"]["shards"][0]


def pool_sizes(cli):
    return {each["pool"]["name"]: each.get("totalDevices", 0) for each in cli("pools", "-o", "json").json()["pools"]}


def drawing_of(cli, uuid):
    return next(line for line in cli("mig").out.splitlines() if line.startswith(uuid))


def test_four_cards_at_ratio_four_offer_sixteen_virtual_gpus_and_fill_level(cli):
    assert cli("pools").rows()[2] == "lab 4 of 4 16 of 16 0 h2 shared; ratio 4, balanced; quantum 200 ms"
    cards = [shard_of(cli, f"v{number} --virtual --pool lab")["devices"][0]["uuid"] for number in range(16)]
    assert [len(set(cards[first : first + 4])) for first in range(0, 16, 4)] == [4] * 4
    assert cli("pools").rows()[2].startswith("lab 0 of 4 0 of 16 16 ")
    assert cli("allocate", "more", "--virtual", "--pool", "lab").status == 1


def test_tasks_that_take_turns_pass_the_cards_memory_and_book_the_hosts(cli):
    for name in "xy":
        shard = shard_of(cli, f"{name} --virtual --pool lab --uuid SIM-h2-0 --memory 70GiB --host-memory 1GiB")
        assert shard["hostMemoryMib"] == str(71 * 1024)
    assert "(virtual, balanced, 70.0 GiB) simulated; pool lab" in cli("allocations").rows()[1]


@pytest.mark.parametrize(
    ("flags", "words", "fields"),
    [
        ("--mig 3g.40gb", "H100-80GB (MIG 3g.40gb)", {"mode": "SHARING_MODE_MIG", "migSize": 4}),
        ("--mig Medium --model A100", "A100-40GB (MIG 2g.10gb)", {"migProfile": "2g.10gb"}),
        ("--mig full --model H100", "H100-80GB (MIG 7g.80gb)", {"migStart": 0}),
        ("--mig-memory 6GiB --model A100", "A100-40GB (MIG 1g.10gb)", {"migProfile": "1g.10gb"}),
        ("--time-slice 20ms --memory 2GiB", "(20 of 100 ms, 2048 MiB)", {"timeSliceMs": 20, "memoryMib": "2048"}),
        ("--time-slice 0.15s --pool lab", "(150 of 200 ms", {"timeQuantumMs": 200}),
        ("--virtual --model L4", "1 x L4", {"mode": "SHARING_MODE_EXCLUSIVE"}),
    ],
)
def test_each_sharing_flag_gives_its_share(cli, flags, words, fields):
    assert words in cli("allocate", "j", *flags.split()).out
    assert fields.items() <= shard_of(cli, f"j {flags}")["devices"][0].items()


@pytest.mark.parametrize(
    ("command", "status", "words"),
    [
        ("allocate j --mig huge", 2, "small, medium, large, full"),
        ("allocate j --mig small --mig-memory 5GiB", 2, "but not both"),
        ("allocate j --mig-memory 5GiB --memory 9GiB", 2, "given twice"),
        ("allocate j --mig small --time-slice 5", 2, "time_slice_ms"),
        ("allocate j --time-slice 0", 2, "time_slice_ms is required"),
        ("allocate j --time-slice 0.5ms", 2, "--time-slice is 0.5ms"),
        ("allocate j --time-slice 5 --virtual", 2, "the pool's to choose"),
        ("allocate j --time-slice 101", 1, "time quantum of 100 ms"),
        ("allocate j --mig 9g.1gb --model H100", 1, "no MIG profile for 9g.1gb"),
        ("allocate j --mig small --model L4", 1, "MIG"),
        ("allocate j --mig small --model A30", 1, "fixes the mode"),
        ("allocate j --model A100", 1, "SIM-on-0 is in MIG mode"),
        ("allocate j --pool lb", 1, "did you mean lab?"),
        ("mig --node nope", 1, "no node nope"),
        ("mig partition SIM-nope small", 1, "no device SIM-nope"),
        ("mig partition SIM-l-0 small", 1, "has no MIG"),
        ("mig partition SIM-off-0 small", 1, "fixes the mode"),
        ("mig reset SIM-nope", 1, "no device SIM-nope"),
        ("pools add lb l", 1, "did you mean lab?"),
        ("pools add lab l nope", 1, "no node nope"),
        ("pools add default h2", 2, "whatever is in no other"),
        ("pools drop lab h2 l", 1, "does not name 'l'"),
    ],
)
def test_a_wrong_command_is_explained_and_changes_nothing(cli, command, status, words):
    before = cli("pools").out, cli("mig").out
    done = cli(*command.split())
    assert (done.status, done.out) == (status, "")
    assert words in done.err
    assert (cli("pools").out, cli("mig").out) == before


def test_mixed_profiles_are_drawn_on_one_card(cli):
    for name, profile in ("big", "3g.20gb"), ("tiny", "small"):
        shard_of(cli, f"{name} --mig {profile} --model A100")
    assert "[1g##]..................[3g####################]" in drawing_of(cli, "SIM-on-0")
    assert "1g.5gb@0 default/tiny, 3g.20gb@4 default/big" in drawing_of(cli, "SIM-on-0")
    (card,) = cli("mig", "--node", "on", "-o", "json").json()["cards"]
    assert [slot["jobId"] for slot in card["slots"]] == ["tiny", "big"]
    assert cli("mig", "--node", "l").rows() == ["No card has MIG."]
    assert cli("mig", "--node", "l", "-o", "json").json() == {"cards": []}


def test_a_partitioned_card_gives_only_its_profile_until_it_is_reset(cli):
    assert cli("mig", "partition", "SIM-on-0", "medium").rows() == ["SIM-on-0 is fixed at 3 x 2g.10gb"]
    assert cli("allocate", "j", "--mig", "small", "--model", "A100").status == 1
    shard_of(cli, "j --mig medium --model A100")
    assert [drawing_of(cli, "SIM-on-0").count(cell) for cell in ("[2g########]", "[2g        ]")] == [1, 2]
    assert "held by a job" in cli("mig", "reset", "SIM-on-0").err
    cli("release", "j")
    assert cli("mig", "reset", "SIM-on-0").rows() == ["SIM-on-0 is laid out on demand again"]
    assert cli("mig", "reset", "SIM-on-0").rows() == ["SIM-on-0 had no fixed layout"]
    assert shard_of(cli, "j --mig small --model A100")["devices"][0]["migProfile"] == "1g.5gb"


@pytest.mark.parametrize(("tier", "count"), [("small", 7), ("medium", 3), ("large", 2), ("full", 1)])
def test_a_tier_partitions_a_card_into_as_many_as_fit(cli, tier, count):
    assert len(cli("mig", "partition", "SIM-on-0", tier, "-o", "json").json()["layout"]["starts"]) == count


@pytest.mark.parametrize(
    ("uuid", "profile", "status", "words", "reason"),
    [
        ("SIM-h1-0", "1g.11gb", 2, "is unknown to", "UNKNOWN_PROFILE"),
        ("SIM-h1-0", "7g.141gb", 1, "is too large for", "PROFILE_TOO_LARGE"),
        ("SIM-on-0", "small", 1, "is already partitioned", "ALREADY_PARTITIONED"),
    ],
)
def test_the_three_errors_of_partitioning_are_distinct(cli, client, uuid, profile, status, words, reason):
    client.partition_device("SIM-on-0", "small")
    done = cli("mig", "partition", uuid, profile)
    assert done.status == status
    assert words in done.err
    with pytest.raises(RackwiseError) as raised:
        client.partition_device(uuid, profile)
    assert raised.value.reason == reason


def test_a_pool_grows_and_shrinks_under_its_jobs(cli):
    shard_of(cli, "j --uuid SIM-l-0")
    assert cli("pools", "add", "lab", "l", "SIM-h1-0").rows() == ["~ pool lab: h2 -> h2, l, SIM-h1-0"]
    assert pool_sizes(cli) == {"default": 5, "lab": 7}
    assert cli("pools", "add", "lab", "l").rows() == ["Nothing changed."]
    assert cli("allocations", "j").rows()[0].startswith("default/j is active")
    (difference,) = cli("pools", "drop", "lab", "h2", "SIM-h1-0", "-o", "json").json()["differences"]
    assert difference["after"]["nodes"] == ["l"]
    assert pool_sizes(cli) == {"default": 10, "lab": 2}


def test_a_node_moves_between_pools_and_the_others_are_left_alone(cli, client):
    client.apply_pools([Pool(name="aside"), Pool(name="next")])
    done = cli("pools", "add", "next", "h2")
    assert done.rows() == ["~ pool lab: h2 -> nothing", "~ pool next: nothing -> h2"]
    assert "aside" not in done.err


def test_a_file_is_previewed_then_applied_and_prunes_only_when_told(cli, apply):
    text = "pools:\n  - {name: edge, nodes: l, tenant: acme, users: [ada], modes: mps}\n"
    added = "+ pool edge: l; private to acme; users ada; quantum 100 ms; only mps"
    preview = apply(text, "--dry-run", "--prune").rows()
    assert (preview[0], preview[1][:10], preview[-1]) == (added, "- pool lab", "Dry run: nothing was changed.")
    assert pool_sizes(cli) == {"default": 8, "lab": 4}
    assert apply(text, "-o", "json").json()["pools"]["differences"][0]["after"]["name"] == "edge"
    assert apply(text).rows()[0] == "The pools are already as in the file."
    assert pool_sizes(cli) == {"default": 6, "edge": 2, "lab": 4}
    assert apply(text, "--prune").status == 0
    assert pool_sizes(cli) == {"default": 10, "edge": 2}


def test_a_pool_with_a_job_is_not_pruned_and_no_budget_is_set(cli, apply):
    shard_of(cli, "j --pool lab")
    before = cli("pools").out, cli("domains").out
    assert apply("budgets: [{domain: 'rack:r1', cap_watts: 9000}]\npools: []", "--prune").status == 1
    assert (cli("pools").out, cli("domains").out) == before


@pytest.mark.parametrize(
    ("last_line", "words"),
    [
        ("  - {name: b, sharing_ratio: 11}", "sharing_ratio"),
        ("  - {name: b, optimisation: security}", "optimization"),
        ("  - {name: b, modes: [turns]}", "modes"),
        ("  - {name: b, selector: 'rack in ('}", "selector"),
        ("  - {name: b, nodes: [h2]}", "which is in pool lab"),
        ("  - {name: a}", "repeats a"),
        ("  - {name: default, nodes: [h1]}", "can name no members"),
    ],
)
def test_a_wrong_pool_is_named_by_file_and_line_and_nothing_is_set(cli, apply, last_line, words):
    before = cli("pools").out, cli("domains").out
    done = apply(f"budgets: [{{domain: 'rack:r1', cap_watts: 9000}}]\npools:\n  - {{name: a, nodes: l}}\n{last_line}\n")
    assert done.status == 2
    assert "pools.yaml, line 4" in done.err
    assert words in done.err
    assert (cli("pools").out, cli("domains").out) == before


def test_a_wrong_budget_keeps_the_files_pools_from_being_set(cli, apply):
    done = apply("pools: [{name: a, nodes: l}]\nbudgets: [{domain: 'shelf:r1', cap_watts: 9000}]\n")
    assert done.status == 2
    assert "pools.yaml, line 2" in done.err
    assert "a" not in pool_sizes(cli)


def test_a_restart_keeps_layouts_and_does_not_undo_apply(cli, apply, tmp_path, monkeypatch):
    with Embedded(tmp_path, FLEET) as suite:
        monkeypatch.setenv("RACKWISE_SERVER", suite.address)
        assert apply("pools: [{name: edge, nodes: l}]", "--prune").status == 0
        assert cli("mig", "partition", "SIM-h1-0", "large").status == 0
        suite.kill()
        suite.start()
        assert pool_sizes(cli) == {"default": 10, "edge": 2}
        assert "fixed at 3g.40gb" in drawing_of(cli, "SIM-h1-0")
