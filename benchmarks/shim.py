"""What the shim adds to an allocation and to a launch, beside the bare stand-in for the driver."""

import tempfile
from pathlib import Path
from statistics import median

from benchmarks.setting import describe_machine, met, only_option
from rackwise_cli.output import print_table
from tests.node.shim.rig import Share

MOST_ADDED_NS, OTHER_PROCESSES = 2000, (0, 31, 100)


def main() -> None:
    runs, rows, added_ns = only_option(__doc__, "--runs", 9), [], []
    is_launch_slower = False
    print(f"The medians of {runs} interleaved runs, in nanoseconds of CPU. {describe_machine()}")
    for others in OTHER_PROCESSES:
        with tempfile.TemporaryDirectory() as name, Share(Path(name)) as share:
            assert not any(share.client().take(2) for _ in range(others))
            clients = share.client(share.bare), share.client()
            rounds = [[list(map(float, each.ask("time").split())) for each in clients] for _ in range(runs)]
        (bare, bare_launch), (own, own_launch) = (
            map(median, zip(*each, strict=True)) for each in zip(*rounds, strict=True)
        )
        added_ns.append(own - bare)
        launches = [each[0][1] for each in rounds]
        is_launch_slower |= own_launch - bare_launch > max(launches) - min(launches)
        rows.append((others + 1, f"{bare:.0f}", f"{own:.0f}", f"{bare_launch:.2f}", f"{own_launch:.2f}"))
    print_table(("processes in the job", "allocate and free", "with the shim", "launch", "with the shim"), rows)
    print(f"It adds at most {max(added_ns):.0f} ns. Target {MOST_ADDED_NS}: {met(max(added_ns) <= MOST_ADDED_NS)}.")
    print(f"A launch differs by less than the bare runs do among themselves: {met(not is_launch_slower)}.")


if __name__ == "__main__":
    main()
