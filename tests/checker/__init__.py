"""The independent checker: it replays the services' events, and says which of the guarantees they break.

It is written from the contracts alone, and imports nothing of Rackwise but the messages in `rackwise.v1`. A fault in
the planner therefore cannot hide behind the same fault here.

    assert check(fetch_history(address)) == []
"""

from tests.checker.history import History, fetch_history
from tests.checker.walk import check

__all__ = ["History", "check", "fetch_history"]
