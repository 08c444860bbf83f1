"""Curtailments and their reports, in words."""

import time

from rackwise.units import format_seconds, format_watts
from rackwise.v1.power_pb2 import Curtailment
from rackwise.v1.power_sharing_pb2 import GetCurtailmentReportResponse, PowerSample
from rackwise_cli.output import local_time, print_table, printable

_FIRST_ROWS, _LATER_ROWS = 10, 20


def describe_curtailment(curtailment: Curtailment) -> str:
    times = f"from {local_time(curtailment.start_time)} until {local_time(curtailment.end_time)}"
    if state_of(curtailment) == "called off":
        times = f"from {local_time(curtailment.start_time)}"
    reason = f" ({curtailment.reason})" * bool(curtailment.reason)
    return printable(f"curtailed to {format_watts(curtailment.cap_watts)} {times}{reason} [{curtailment.id}]")


def state_of(curtailment: Curtailment) -> str:
    start_ns, end_ns = curtailment.start_time.ToNanoseconds(), curtailment.end_time.ToNanoseconds()
    if end_ns <= start_ns:
        return "called off"
    return "planned" if time.time_ns() < start_ns else "in force" if time.time_ns() < end_ns else "ended"


def print_report(report: GetCurtailmentReportResponse) -> None:
    curtailment, samples = report.curtailment, report.samples
    print(f"{curtailment.domain}, {describe_curtailment(curtailment)}: {state_of(curtailment)}")
    if report.HasField("peak_watts"):
        after = format_seconds(report.met_after.ToTimedelta().total_seconds())
        met = "met from the start" if not report.met_after.ToMilliseconds() else f"met after {after}"
        print(f"  target: {met if report.HasField('met_after') else 'NOT MET'}")
        print(f"  draw: {format_watts(report.mean_watts)} on average, and {format_watts(report.peak_watts)} at most")
        print(f"  above the target for: {format_seconds(report.time_over.ToTimedelta().total_seconds())}")
    if seconds := report.time_unknown.seconds:
        print(f"  no sample for: {format_seconds(seconds)}")

    def row(sample: PowerSample) -> tuple[str, ...]:
        is_due = sample.time.ToNanoseconds() >= curtailment.start_time.ToNanoseconds()
        is_over = is_due and sample.draw_watts > curtailment.cap_watts
        notes = ["over"] * is_over + ["cards without readings count at their limits"] * sample.estimated
        watts = map(format_watts, (sample.draw_watts, sample.enforced_watts))
        return local_time(sample.time), *watts, format_watts(curtailment.cap_watts) * is_due, "; ".join(notes)

    # Of each later stretch, the sample with the highest draw, so that no excess is passed over.
    later, length = samples[_FIRST_ROWS:], -(-len(samples) // _LATER_ROWS) or 1
    peaks = [max(later[at : at + length], key=lambda each: each.draw_watts) for at in range(0, len(later), length)]
    print()
    print_table(
        ("time", "draw", "limits", "target", "notes"),
        map(row, [*samples[:_FIRST_ROWS], *peaks]),
        "No sample has been taken.",
    )
