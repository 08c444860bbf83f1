"""A power alarm is raised once, for a domain that is past a limit that it was given, and ends only once raised."""

from tests.checker.power import limit_watts


def wrong_alarms(history):
    budgets = [change.fact.budget for change in history.facility if change.fact.HasField("budget")]
    limits, raised = {(budget.domain, limit_watts(budget)) for budget in budgets}, set()
    limits |= {(each.fact.curtailment.domain, each.fact.curtailment.limit_watts) for each in history.facility}
    for change in history.alarms:
        alarm = change.alarm
        subject = f"revision {change.event.revision}: the alarm on {alarm.domain}"
        if change.event.removed:
            if alarm.domain not in raised:
                yield f"{subject} ends, but was not raised"
            raised.discard(alarm.domain)
            continue
        if alarm.domain in raised:
            yield f"{subject} is raised twice"
        if alarm.used_watts <= alarm.limit_watts:
            yield f"{subject} is for {alarm.used_watts} W, which is within {alarm.limit_watts} W"
        if (alarm.domain, alarm.limit_watts) not in limits:
            yield f"{subject} has a limit of {alarm.limit_watts} W, which no budget gave it"
        raised.add(alarm.domain)
