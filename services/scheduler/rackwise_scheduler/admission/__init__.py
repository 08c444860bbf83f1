"""Admission decides who gets the GPUs, where the planner decides only which.

It is as pure as the planner, and serves Allocate, the queue and timed replay alike. Others import only the names below.

admission.py   the facade, whose answers are in outcome.py, offer.py and timeline.py
agenda.py      which pending jobs are worth trying again
staging.py     a large job's shards, booked one at a time after a fork has placed them
preemption/    who evicts whom
backfill/      the room that is set aside for the jobs at the front of the queue
context.py     the parts below, put together
queue/         the pending jobs, in the order of guarantees, of priority and then of fair share
fitting/       a place that the planner finds and the limits allow, beside the operators' reservations
limits/        quotas, reserves and guarantees
holders.py     the jobs that have something booked, and what each account uses
"""

from rackwise_scheduler.admission.admission import Admission
from rackwise_scheduler.admission.backfill.reservations import Backfill, BackfillReservation
from rackwise_scheduler.admission.context import Patience
from rackwise_scheduler.admission.fitting.calendar import Window
from rackwise_scheduler.admission.fitting.prospects import DRAIN_LEAD_NS
from rackwise_scheduler.admission.fitting.windows import Windows
from rackwise_scheduler.admission.holders import Holders
from rackwise_scheduler.admission.jobs import (
    FEW_NODES,
    NEVER,
    NS_A_UNIT,
    Account,
    Holder,
    Owner,
    PendingJob,
    Use,
    use_of,
)
from rackwise_scheduler.admission.limits.borrowing import Standing
from rackwise_scheduler.admission.limits.guarantees import ANY_MODEL, Guarantees
from rackwise_scheduler.admission.limits.policy import Policy
from rackwise_scheduler.admission.limits.quotas import Quota, TenantTerms
from rackwise_scheduler.admission.limits.reserves import Classes, PoolTerms
from rackwise_scheduler.admission.outcome import Outcome
from rackwise_scheduler.admission.preemption.candidates import Grounds
from rackwise_scheduler.admission.preemption.preemptors import Preemption
from rackwise_scheduler.admission.queue.fair_share import FairShare
from rackwise_scheduler.admission.staging import Draft, Staging
