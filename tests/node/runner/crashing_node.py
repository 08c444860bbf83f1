"""`rackwise`, which is killed at the hook that a file names: `python crashing_node.py FILE ARGUMENTS...`.

The file has "run" or "undo", the hook's name, and "before" or "after". It is removed at the crash.
"""

import os
import signal
import sys
from contextlib import suppress
from pathlib import Path

import rackwise_node.agent.agent  # noqa: F401 - It imports every hook.
from rackwise_cli.main import main
from rackwise_node.runner.hooks.hook import Hook


def hook_classes():
    return {each.name: each for each in Hook.__subclasses__()}


def _arm(hook, direction, order):
    def crash(moment):
        with suppress(FileNotFoundError):
            if order.read_text() == f"{direction} {hook.name} {moment}":
                order.unlink()
                os.kill(os.getpid(), signal.SIGKILL)

    async def armed(*arguments):
        crash("before")
        await step(*arguments)
        crash("after")

    step = getattr(hook, direction)
    setattr(hook, direction, armed)


if __name__ == "__main__":
    order_file = Path(sys.argv.pop(1))
    for each in hook_classes().values():
        for way in ("run", "undo"):
            _arm(each, way, order_file)
    main()
