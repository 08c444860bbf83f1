"""A node without the shared key says so only when something needs one."""

import asyncio
from types import SimpleNamespace

import pytest

from rackwise.runtime.timing.pulse import Pulse
from rackwise_node.settings import NodeSettings
from rackwise_node.uplink import attestation as uplink
from tests.attestation.in_process import until
from tests.node.fake_node import FakeNode


class Nudges(asyncio.Queue):
    """The service's stream, whose first message comes at once."""

    async def __aiter__(self):
        yield
        while True:
            yield await self.get()

    def cancel(self):
        pass


@pytest.fixture
async def start(tmp_path, monkeypatch):
    nudges, tasks = Nudges(), []
    monkeypatch.setattr(uplink, "AttestationServiceStub", lambda _: SimpleNamespace(WatchChallenges=lambda _: nudges))

    async def started(**settings):
        node = await FakeNode(tmp_path).start()
        inventory = SimpleNamespace(revision=1, progress=Pulse(), all_answered=lambda: asyncio.sleep(0))
        peers, key = SimpleNamespace(channel=str), SimpleNamespace(to_bytes=lambda: bytes(32))
        link = uplink.AttestationLink(
            peers, {"n1": node.agent}, inventory, NodeSettings(state=tmp_path, **settings), key, node.clock
        )
        tasks.append(asyncio.create_task(link.keep_answering()))
        await link.first_round_done()
        return nudges

    yield started
    for task in tasks:
        task.cancel()
    await asyncio.wait(tasks)


def warnings(caplog):
    return [each for each in caplog.records if "shared key" in getattr(each, "cause", "")]


async def test_it_is_silent_until_someone_asks_for_its_verdicts(start, caplog):
    nudges = await start()
    for _ in range(20):  # Turns of the loop, in which it hears the first message.
        await asyncio.sleep(0)
    assert not warnings(caplog)
    nudges.put_nowait(None)
    await until(lambda: warnings(caplog))


async def test_it_warns_at_once_of_a_key_that_its_settings_name(start, caplog, tmp_path):
    await start(shared_key_file=tmp_path / "elsewhere.key")
    assert warnings(caplog)


async def test_it_warns_at_once_of_a_key_that_is_there_and_unusable(start, caplog, tmp_path):
    (tmp_path / "shared.key").write_text("short")
    await start()
    assert warnings(caplog)
