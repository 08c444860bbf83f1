"""The ledger and one journal for it to follow, in one process, on a real channel."""

import sqlite3
from contextlib import aclosing, closing

from rackwise import AsyncClient
from rackwise.runtime.identity.authenticators import EveryoneIs
from rackwise.runtime.peers.channels import Peers
from rackwise.runtime.server.host import Host, Service
from rackwise.runtime.server.journal_api import JournalServicer
from rackwise.runtime.server.surroundings import Surroundings
from rackwise.runtime.timing.clock import Clock
from rackwise.v1 import journal_pb2
from rackwise.v1.ledger_pb2 import LedgerFaultKind, VerifyLedgerRequest
from rackwise_attestation.ledger import service
from rackwise_attestation.ledger.settings import LedgerSettings
from tests.runtime.notebook import Notebook


class Rig:
    def __init__(self, state):
        self.state, self.failures = state, []
        self.notebook = Notebook(state / "notebook.db")

    async def start(self):
        settings = LedgerSettings(state=self.state, stop_grace_seconds=0.1)
        self._host = Host(settings, EveryoneIs(), Clock(), self.failures.append)
        self.address = self._host.listen("127.0.0.1:0")
        self._peers = Peers(lambda _: self.address)
        self._host.add(service.build(settings, Surroundings(self.state, Clock(), self._peers)))
        journals = JournalServicer({"inventory": self.notebook.journal}, self.notebook.clock, 30)
        self._host.add(Service([(journal_pb2.DESCRIPTOR.services_by_name["JournalService"], journals)]))
        await self._host.start()
        self.client = AsyncClient(self.address, insecure=True, retry_seconds=0)

    async def stop(self):
        await self.client.close()
        await self._host.stop()
        await self._peers.close()
        assert not self.failures

    async def write(self, *names):
        """Returns the checkpoint that covers them."""
        for name in names:
            self.notebook.put(name)
        await self.notebook.journal.settled()
        return (await self.client.get_ledger_checkpoint()).checkpoint

    async def keys(self, **filters):
        return [
            entry.record.key or entry.record.event.action async for entry in self.client.list_ledger_entries(**filters)
        ]

    async def last(self, request):
        async with aclosing(self.client.stream(request)) as responses:
            return [response async for response in responses][-1]

    async def faults(self, earlier=None):
        result = await self.last(VerifyLedgerRequest(earlier=earlier))
        assert result.done
        return [
            (LedgerFaultKind.Name(each.kind).removeprefix("LEDGER_FAULT_KIND_"), *[each.index] * each.HasField("index"))
            for each in result.faults
        ]

    def sql(self, script):
        with closing(sqlite3.connect(self.state / "ledger.db")) as database:
            database.executescript(script)

    def rows(self, query):
        with closing(sqlite3.connect(self.state / "ledger.db")) as database:
            return database.execute(query).fetchall()
