"""Inventory's table. A node is stored together with its devices."""

from pathlib import Path

from rackwise.runtime.store.collection import Collection
from rackwise.runtime.store.tables import resource_table
from rackwise.v1.inventory_pb2 import Node

MIGRATIONS = Path(__file__).with_name("migrations")
NODES = resource_table("nodes")


def node_collection() -> Collection[Node]:
    return Collection(Node, NODES, lambda node: node.name)
