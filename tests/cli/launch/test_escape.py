"""The keys that leave a remote terminal."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rackwise_cli.launch.terminal import Escape


@pytest.mark.parametrize(
    ("keys", "passed", "leaves"),
    [
        (b"~.", b"", True),
        (b"ls\r~.more", b"ls\r", True),
        (b"cd ~.", b"cd ~.", False),
        (b"\r~~.", b"\r~.", False),
        (b"~/bin/x\r", b"~/bin/x\r", False),
    ],
)
def test_only_a_tilde_and_a_full_stop_at_the_start_of_a_line_leave(keys, passed, leaves):
    escape = Escape()
    assert (escape.without(keys), escape.was_typed) == (passed, leaves)


@given(st.lists(st.text("~a\r", max_size=4).map(str.encode)))
def test_it_does_not_matter_how_the_keys_are_split_among_reads(reads):
    assert b"".join(map(Escape().without, reads)) == Escape().without(b"".join(reads))
