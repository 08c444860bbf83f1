"""`mutants.py NAME ARGS` is the `rackwise` command without one of the scheduler's safeguards."""

import sys


def no_fencing():
    """A deposed leader neither finds out, nor is stopped at the database."""
    from sqlalchemy import text

    from rackwise.runtime.store import database, election, transaction

    def advance(_self, connection, new_events):
        connection.execute(text("UPDATE leader SET revision = revision + :n"), {"n": new_events})

    insert_rows = transaction.insert_rows
    database.Database._fence = advance
    database.Database._was_committed = lambda _self: False  # It compares epochs too.
    election.Election.is_leading = lambda _self: True
    transaction.insert_rows = lambda connection, table, rows, replacing: insert_rows(
        connection, table, rows, replacing=True
    )


def early_reply():
    from rackwise.runtime.store.journal import Journal

    async def at_once(_self):
        pass

    Journal.settled = at_once


def early_raise(replace=setattr):
    """A lower power limit counts from its order, and not from its confirmation."""
    from rackwise_scheduler.power_sharing.controller import PowerController

    def order(controller, cards, watts, now):
        really_order(controller, cards, watts, now)
        controller._table.booked[cards] = watts

    really_order = PowerController._order
    replace(PowerController, "_order", order)


MUTANTS = {"no-fencing": no_fencing, "early-reply": early_reply, "early-raise": early_raise}

if __name__ == "__main__":
    from rackwise_cli.main import main

    mutate = MUTANTS[sys.argv.pop(1)]
    if sys.argv[2] == "scheduler":
        mutate()
    main()
