"""The settings of checks and repair, as people write them in YAML."""

import pytest
import yaml
from pydantic import ValidationError

from rackwise_node.settings import NodeSettings


def read(text):
    written = yaml.safe_load(text)
    return getattr(NodeSettings(**written), next(iter(written)))


def test_each_line_of_a_block_is_a_program_unless_it_is_continued():
    assert read("check_programs: |\n  burn \\\n    --quick\n\n  links\n") == [["burn", "--quick"], ["links"]]


@pytest.mark.parametrize("text", ["check_programs: [burn | grep PASS]", "reboot_command: sync && systemctl reboot"])
def test_a_command_that_needs_a_shell_is_refused(text):
    with pytest.raises(ValidationError, match="no shell runs it"):
        read(text)


def test_a_command_may_start_its_own_shell():
    assert read("reboot_command: sh -c 'sync && reboot'") == ["sh", "-c", "sync && reboot"]


def test_only_an_empty_list_turns_the_watch_on_rdma_ports_off():
    assert (read("rdma_ports: []"), read("rdma_ports:")) == ([], None)
