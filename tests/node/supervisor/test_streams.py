"""The rules by which a supervisor takes input, and keeps a terminal's output."""

import os

from hypothesis import given
from hypothesis import strategies as st

from rackwise_node.supervisor import terminal
from rackwise_node.supervisor.streams import Input


@given(st.binary(max_size=200), st.lists(st.tuples(st.integers(0, 200), st.integers(0, 60), st.booleans())))
def test_input_that_is_repeated_or_comes_early_arrives_once_and_in_order(data, attempts):
    reading, writing = os.pipe()
    taken = Input(writing)
    for offset, length, workload_reads in attempts:
        taken.take(offset, data[offset : offset + length], end=False)
        assert len(taken.unwritten) <= 60
        if workload_reads:
            taken.write()
    taken.write()
    assert taken.take(0, data, end=True)
    taken.write()
    os.close(writing)
    with os.fdopen(reading, "rb") as arrived:
        assert (arrived.read(), taken.has_ended) == (data, True)


def test_a_terminal_waits_for_its_reader_and_once_that_has_gone_keeps_only_the_newest(monkeypatch):
    scrollback = terminal.Scrollback()
    scrollback.write(bytes(terminal.UNREAD_BYTES))
    _, data = scrollback.read(0)
    assert not scrollback.has_room()
    scrollback.read(len(data))
    assert scrollback.has_room()
    scrollback.write(bytes(terminal.KEPT_BYTES))
    assert (scrollback.has_room(), scrollback.is_awaited()) == (False, True)
    monkeypatch.setattr(terminal, "ABSENT_SECONDS", 0)
    assert (scrollback.has_room(), scrollback.is_awaited()) == (True, False)
    assert scrollback.read(0)[0] == terminal.UNREAD_BYTES
