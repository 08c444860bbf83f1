"""Inventory's table. A node is stored together with its devices."""

from pathlib import Path

from rackwise.runtime.store.collection import Collection
from rackwise.runtime.store.tables import ResourceRow
from rackwise.v1.inventory_pb2 import Node

MIGRATIONS = Path(__file__).with_name("migrations")


class NodeRow(ResourceRow, table=True):
    __tablename__ = "nodes"


def node_collection() -> Collection[Node]:
    return Collection(Node, NodeRow, lambda node: node.name)
