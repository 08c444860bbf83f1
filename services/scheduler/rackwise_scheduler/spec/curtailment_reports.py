"""Pure rules: when a curtailed domain is sampled, and what its samples come to."""

from itertools import pairwise

from rackwise.v1.power_pb2 import Curtailment
from rackwise.v1.power_sharing_pb2 import GetCurtailmentReportResponse as Report

_NS_PER_SECOND = 10**9
_CLOSEST_NS, _CLOSE_FOR_NS = 2 * _NS_PER_SECOND, 120 * _NS_PER_SECOND
_LATER_SAMPLES, _MOST_SAMPLES = 720, 999


def is_due(curtailment: Curtailment, report: Report, now_ns: int) -> bool:
    if not report.samples:
        return True
    last_ns = report.samples[-1].time.ToNanoseconds()
    return len(report.samples) < _MOST_SAMPLES and now_ns - last_ns >= _gap_ns(curtailment, last_ns)


def with_figures(curtailment: Curtailment, report: Report, now_ns: int) -> Report:
    """A sample speaks for the time until the next, unless that is long overdue."""
    report.curtailment.CopyFrom(curtailment)
    start_ns, end_ns = curtailment.start_time.ToNanoseconds(), min(curtailment.end_time.ToNanoseconds(), now_ns)
    times_ns = [each.time.ToNanoseconds() for each in report.samples]
    # One that was ended early had its samples further apart than its present length would give.
    gaps_ns = sorted(later - earlier for earlier, later in pairwise(times_ns))
    longest_ns = 3 * max(_gap_ns(curtailment, end_ns), gaps_ns[-2] if len(gaps_ns) > _LATER_SAMPLES // 8 else 0)
    known_ns = over_ns = watt_ns = 0
    for sample, time_ns, next_ns in zip(report.samples, times_ns, [*times_ns[1:], end_ns], strict=False):
        if (length_ns := min(next_ns, end_ns, time_ns + longest_ns) - max(time_ns, start_ns)) <= 0:
            continue
        known_ns, watt_ns = known_ns + length_ns, watt_ns + length_ns * sample.draw_watts
        report.peak_watts = max(report.peak_watts, sample.draw_watts)
        if sample.draw_watts > curtailment.cap_watts:
            over_ns += length_ns
        elif not report.HasField("met_after"):
            report.met_after.FromNanoseconds(max(time_ns - start_ns, 0))
    if known_ns:
        report.mean_watts = round(watt_ns / known_ns)
    report.time_over.FromNanoseconds(over_ns)
    report.time_unknown.FromNanoseconds(max(end_ns - start_ns - known_ns, 0))
    return report


def _gap_ns(curtailment: Curtailment, after_ns: int) -> int:
    start_ns = curtailment.start_time.ToNanoseconds()
    later_ns = (curtailment.end_time.ToNanoseconds() - start_ns) // _LATER_SAMPLES
    return _CLOSEST_NS if after_ns < start_ns + _CLOSE_FOR_NS else max(later_ns, _CLOSEST_NS)
