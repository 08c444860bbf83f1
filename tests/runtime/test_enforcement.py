import asyncio

import pytest

from rackwise.runtime.enforcement import Enforcement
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
