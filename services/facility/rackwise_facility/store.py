"""Facility's table."""

from pathlib import Path

from rackwise.runtime.store.collection import Collection
from rackwise.runtime.store.tables import ResourceRow
from rackwise.v1.facility_pb2 import Budget

MIGRATIONS = Path(__file__).with_name("migrations")


class BudgetRow(ResourceRow, table=True):
    __tablename__ = "budgets"


def budget_collection() -> Collection[Budget]:
    return Collection(Budget, BudgetRow, lambda budget: budget.domain)
