import asyncio

import pytest

from rackwise.runtime.watch.enforcement import Enforcement
from rackwise.v1.event_pb2 import Acknowledgement


async def test_a_restricting_call_returns_once_the_scheduler_has_it(notebook):
    enforcement = Enforcement(notebook.journal, 30)
    notebook.put("a")
    call = asyncio.create_task(enforcement.commit())
    await notebook.journal.settled()
    assert not call.done()
    enforcement.acknowledge(Acknowledgement(revision=1, store_id=notebook.journal.store_id))
    assert await call


@pytest.mark.parametrize("wrong", [{"revision": 1}, {"revision": 3}, {"store_id": "another"}])
async def test_an_old_future_or_foreign_acknowledgement_enforces_nothing(notebook, wrong):
    enforcement = Enforcement(notebook.journal, 0)
    await notebook.commit("a", "b")
    latest = enforcement.acknowledge(Acknowledgement(**{"revision": 2, "store_id": notebook.journal.store_id} | wrong))
    assert (latest.revision, await enforcement.commit()) == (2, False)


@pytest.mark.parametrize(("store", "epoch", "counts"), [("s", 4, False), ("s", 5, True), ("restored", 1, True)])
async def test_the_word_of_a_deposed_scheduler_enforces_nothing(notebook, store, epoch, counts):
    enforcement, ours = Enforcement(notebook.journal, 0), notebook.journal.store_id
    enforcement.acknowledge(Acknowledgement(sender_store_id="s", sender_epoch=5))
    enforcement.acknowledge(Acknowledgement())
    await notebook.commit("a")
    enforcement.acknowledge(Acknowledgement(revision=1, store_id=ours, sender_store_id=store, sender_epoch=epoch))
    assert await enforcement.commit() == counts
