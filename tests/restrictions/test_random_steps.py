"""After any of an operator's everyday steps, nothing is granted that an earlier one forbade and none lifted by name."""

import random
from collections import Counter
from contextlib import suppress

import pytest

from rackwise import (
    FailedPreconditionError,
    InvalidArgumentError,
    NotFoundError,
    PermissionDeniedError,
    RefusedError,
    UnauthenticatedError,
    job,
)
from rackwise_attestation.credentials import api as credentials_api
from rackwise_inventory.moves import MoveCheck
from rackwise_scheduler.state.tenancy import Tenancy
from tests.restrictions.model import host_of
from tests.restrictions.steps import TENANTS, Operator
from tests.secure import open_site

REFUSALS = (FailedPreconditionError, InvalidArgumentError, NotFoundError, PermissionDeniedError, UnauthenticatedError)
WEIGHTS = {"label": 10, "apply": 8, "prune": 3, "remove": 2, "hold": 3, "unhold": 4, "issue": 4, "revoke": 2}
WEIGHTS |= {"suspend": 1, "offline": 2, "retire_and_restore": 1, "rename": 2, "restore": 2}


async def grab(operator, clients):
    """Every token that was ever made, and the admin for each tenant, take all that they can. Gives who got which."""
    askers = [(tenant, token) for token, (tenant, _) in operator.tokens.items()] + [(each, None) for each in TENANTS]
    operator.chance.shuffle(askers)
    askers.sort(key=lambda asker: not asker[1] or operator.is_good(asker[1]))
    grants = []
    for tenant, token in (*askers, ("default", None)):
        if token and token not in clients:
            clients[token] = operator.site.client(token)
        for pool in ("default", "own"):
            with suppress(RefusedError, *REFUSALS):
                while True:
                    grant = await clients.get(token, operator.admin).allocate(
                        job(f"j{len(grants)}", tenant=tenant, pool=pool)
                    )
                    grants.append((tenant, token, grant))
    for *_, grant in grants:
        await operator.admin.release(grant.allocation)
    return [(tenant, token, host_of(grant.uuids[0])) for tenant, token, grant in grants]


async def walk(folder, seed, steps):
    """Gives what worked, and the first violations with the steps that led there."""
    chance, worked, story, clients = random.Random(seed), Counter(), [], {}
    async with open_site(folder, heartbeat_seconds=0.1, silence_seconds=60) as site:
        await (operator := Operator(site, chance)).start()
        for step in chance.choices(list(WEIGHTS), list(WEIGHTS.values()), k=steps):
            with suppress(*REFUSALS):
                await getattr(operator, step)()
                worked[step] += 1
                story.append(step)
            grants = await grab(operator, clients)
            worked["grants"] += len(grants)
            found = [*operator.model.forbidden([(tenant, host) for tenant, _, host in grants])]
            found += [
                f"a revoked token of {each}" for each, token, _ in grants if token and not operator.is_good(token)
            ]
            if found:
                return worked, [*found, story]
    return worked, []


@pytest.mark.parametrize(("seed", "steps"), [(0, 20), pytest.param(1, 80, marks=pytest.mark.slow)])
async def test_no_step_lifts_what_it_does_not_name(tmp_path, seed, steps):
    worked, found = await walk(tmp_path, seed, steps)
    assert not found
    assert (worked["grants"] > steps, len(worked) > 6) == (True, True), worked


@pytest.mark.slow
@pytest.mark.parametrize(
    ("owner", "name", "broken"),
    [
        (MoveCheck, "escape", lambda _: ""),
        (Tenancy, "_apply_terms", lambda *_: None),
        (credentials_api, "issued_by", lambda *_: []),
    ],
    ids=["relabelling", "quotas", "revoking"],
)
async def test_a_safeguard_that_is_taken_out_is_missed(tmp_path, monkeypatch, owner, name, broken):
    monkeypatch.setattr(owner, name, broken)
    monkeypatch.setitem(WEIGHTS, "rename", 0)
    monkeypatch.setitem(WEIGHTS, "restore", 0)
    for seed in range(10):
        (tmp_path / str(seed)).mkdir()
        if (await walk(tmp_path / str(seed), seed, 60))[1]:
            return
    pytest.fail("no seed found it")
