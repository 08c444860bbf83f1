"""What the history alone cannot show. Each rule sets it beside what callers, nodes and peers saw, and when."""

from tests.simulation.promises.answers import lost_answers, unearned_changes
from tests.simulation.promises.endings import unjust_endings
from tests.simulation.promises.submissions import wrong_runs
from tests.simulation.promises.views import outdated_grants


def broken_promises(world, history):
    rules = (lost_answers, unearned_changes, unjust_endings, outdated_grants, wrong_runs)
    return [problem for rule in rules for problem in rule(world, history)]
