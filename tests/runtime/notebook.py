"""A journal on a real SQLite file, with one collection to write to. It borrows inventory's table."""

import sqlite3
from contextlib import closing

from rackwise.runtime.store.database import Database
from rackwise.runtime.store.journal import Journal
from rackwise.v1.inventory_pb2 import Node
from rackwise_inventory.store import MIGRATIONS, node_collection
from tests.clock import ManualClock


class Notebook:
    def __init__(self, path):
        self.path, self.clock, self.nodes = path, ManualClock(), node_collection()
        self.journal = Journal("test", Database(path, MIGRATIONS), [self.nodes], self.clock)

    def put(self, name, watts=0, *, removed=False, **fields):
        self.journal.put(self.nodes, Node(name=name, idle_watts=watts, **fields), "node.put", removed=removed)

    async def commit(self, *names, **fields):
        for name in names:
            self.put(name, **fields)
        await self.journal.settled()

    def sql(self, statement):
        """Through a connection of its own, so that it sees only what is on disk."""
        with closing(sqlite3.connect(self.path, isolation_level=None)) as connection:
            return connection.execute(statement).fetchall()

    def break_disk(self, table="leader", change="UPDATE"):
        self.sql(f"CREATE TRIGGER broken BEFORE {change} ON {table} BEGIN SELECT RAISE(ABORT, 'disk is full'); END")

    def mend_disk(self):
        self.sql("DROP TRIGGER broken")


def watts_of(nodes):
    return {name: node.idle_watts for name, node in nodes.items()}
