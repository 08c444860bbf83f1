from dataclasses import replace

from hypothesis import given
from hypothesis import strategies as st

from rackwise_node.backends.facts import GpuProcess
from rackwise_node.monitor.foreign_use import STEP_MIB, UNLISTED, CardHolder, ForeignUse, account, unlisted_use

CLAIMED = CardHolder("a", claimed=True, whole=True, memory_mib=80_000)
UNCLAIMED = CardHolder("a", claimed=False, whole=True, memory_mib=80_000)
SHARE = CardHolder("a", claimed=False, whole=False, memory_mib=1024)


def using(*sizes_mib):
    return [GpuProcess(pid, size) for pid, size in enumerate(sizes_mib, 1)]


def foreign_use(processes, marks, holders, before):
    """Where each process came after every holder."""
    owners = {process.pid: [holder.allocation_id for holder in holders] for process in processes}
    return account(processes, marks, owners, holders, before).foreign


def test_an_idle_card_has_none_at_once():
    assert foreign_use([], {}, [], ForeignUse(1, 256)) is None


def test_foreign_processes_are_counted_and_their_memory_is_rounded_up():
    assert foreign_use(using(100, 200), {}, [], None) == ForeignUse(2, 512)


def test_a_claimed_shard_owns_only_the_processes_that_carry_its_id():
    assert foreign_use(using(5000), {1: "a"}, [CLAIMED], None) is None
    assert foreign_use(using(5000, 256), {1: "a"}, [CLAIMED], None) == ForeignUse(1, 256)


def test_a_process_left_by_an_ended_allocation_is_a_foreign_process():
    assert foreign_use(using(256), {1: "ended"}, [CLAIMED], None) == ForeignUse(1, 256)
    assert foreign_use(using(256), {1: "ended"}, [UNCLAIMED], None) == ForeignUse(1, 256)
    assert foreign_use(using(256), {1: "ended"}, [SHARE], None) == ForeignUse(1, 256)


def test_only_adoption_excuses_what_was_there_first():
    arguments = using(256, 256), {2: "ended"}, {1: (), 2: ()}
    assert account(*arguments, [UNCLAIMED], None).foreign == ForeignUse(2, 512)
    assert account(*arguments, [replace(UNCLAIMED, adopted=True)], None).foreign is None


def test_a_new_shares_unused_memory_does_not_hide_an_older_process():
    newer = replace(SHARE, allocation_id="b")
    finding = account(using(1536, 100), {}, {1: ["a"], 2: ["a", "b"]}, [SHARE, newer], None)
    assert (finding.foreign, finding.excusing) == (ForeignUse(1, 512), (SHARE, newer))


def test_memory_of_no_listed_process_counts_beyond_what_an_idle_desktop_takes():
    assert unlisted_use([], 3000, 24_000) == unlisted_use([], None, 24_000) == []
    assert unlisted_use([], 3000, 4096) == [GpuProcess(UNLISTED, 3000)]
    assert unlisted_use(using(60_000), 70_000, 80_000) == [GpuProcess(UNLISTED, 10_000)]
    assert unlisted_use(using(None), 70_000, 80_000) == []


def test_an_unclaimed_whole_card_owns_whatever_runs_on_it():
    assert foreign_use(using(5000, None), {}, [UNCLAIMED], None) is None


def test_an_unclaimed_share_owns_no_more_than_its_memory():
    assert foreign_use(using(1024), {}, [SHARE], None) is None
    assert foreign_use(using(1024, 512), {}, [SHARE], None).memory_mib == 512


def test_a_share_whose_process_carries_its_id_excuses_no_other_process():
    assert foreign_use(using(100, 512), {1: "a"}, [SHARE], None) == ForeignUse(1, 512)


def test_memory_that_the_driver_withholds_is_unknown_and_not_zero():
    assert foreign_use(using(None, 100), {}, [], None) == ForeignUse(2, None)
    assert foreign_use(using(None), {}, [SHARE], None) is None


@given(st.lists(st.lists(st.integers(0, 4000), max_size=4), max_size=12))
def test_the_figure_is_never_below_the_truth_nor_far_above(samples):
    found = None
    for sizes in samples:
        found = foreign_use(using(*sizes), {}, [], found)
        assert (found is None) == (not sizes)
        if found:
            assert sum(sizes) <= found.memory_mib < sum(sizes) + 4 * STEP_MIB


@given(st.integers(1000, 70_000), st.lists(st.integers(0, 2 * STEP_MIB), max_size=20))
def test_memory_that_wavers_below_its_peak_reports_nothing_new(peak_mib, dips_mib):
    first = foreign_use(using(peak_mib), {}, [], None)
    assert all(foreign_use(using(peak_mib - dip), {}, [], first) == first for dip in dips_mib)


@given(st.lists(st.none() | st.integers(0, 4000), max_size=5), st.lists(st.integers(0, 4000), max_size=5))
def test_granted_processes_make_no_difference(foreign_processes, granted):
    owners = dict.fromkeys(range(len(foreign_processes) + 1, 20), "a")
    alone = foreign_use(using(*foreign_processes), {}, [], None)
    assert foreign_use(using(*foreign_processes, *granted), owners, [CLAIMED], None) == alone
