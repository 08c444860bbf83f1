"""`make freeze` accepts only the breaks that the changelog's newest section names."""

import subprocess

from tests.released.freeze import BUF, contract_breaks, unnamed

PROTO = 'syntax = "proto3"; package a.v1; message Job {%s} %s service Jobs {%s}'


def test_a_break_of_the_contracts_is_named_for_its_field_call_or_message(tmp_path):
    (tmp_path / "buf.yaml").write_text("{version: v2, breaking: {use: [FILE]}}")
    proto = tmp_path / "a.proto"
    proto.write_text(PROTO % ("int32 gpus = 1; int32 lease = 2;", "message Old {}", "rpc Get(Job) returns (Job);"))
    subprocess.run([BUF, "build", "--output", "old.binpb"], cwd=tmp_path, check=True)
    assert contract_breaks(tmp_path, "old.binpb") == {}
    proto.write_text(PROTO % ("string gpus = 1;", "", ""))
    found = contract_breaks(tmp_path, "old.binpb")
    assert sorted(found.values()) == ["Job.gpus", "Job.lease", "Jobs.Get", "Old"]
    changelog = "# Changelog\n\n## Next\n`Job.lease`, `Old` and `Job` change.\n\n## 0.1.0\n`Jobs.Get` went."
    assert sorted(unnamed(found, changelog).values()) == ["Job.gpus", "Jobs.Get"]


def test_naming_a_command_covers_its_flags_only_if_the_command_itself_has_gone():
    found = {"top": "top", "top --once: switch": "top --once", "stats --pool: text": "stats --pool"}
    changelog = "# Changelog\n\n## Next\n`rackwise top` has gone; use `rackwise stats`."
    assert unnamed(found, changelog) == {"stats --pool: text": "stats --pool"}
