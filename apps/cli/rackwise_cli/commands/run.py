"""Commands that run a workload on what they are granted, and follow it."""

import os
import secrets
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Annotated

from rackwise import Client, InvalidArgumentError, RackwiseError, Submission, Workload
from rackwise.facts.job_secrets import VARIABLE_PREFIX, declaration
from rackwise.facts.workloads import check_workload
from rackwise.v1.job_pb2 import LIFETIME_LAUNCHER
from rackwise_cli.connection import Server, Socket, connect, connect_patiently
from rackwise_cli.files.secrets import read_secrets
from rackwise_cli.launch import remote
from rackwise_cli.launch.asking import PULL_SECONDS, asked_job
from rackwise_cli.launch.attempts import RemoteRun
from rackwise_cli.launch.holding import LEASE_SECONDS, Wanted, run_held, say, unasked_time_limit
from rackwise_cli.options.job import JobOptions
from rackwise_cli.options.launch import LaunchOptions, require_program
from rackwise_cli.options.shared import JobOrAllocation, Tenant, Wait, WaitTimeout
from rackwise_cli.options.workload import WorkloadOptions, nodes_here, variables
from rackwise_cli.submitted import find_place
from rackwise_cli.syntax import Option, command


@command(context_settings={"allow_interspersed_args": False})
def run(
    what: WorkloadOptions,
    options: JobOptions,
    launch: LaunchOptions,
    wait: Wait = False,
    wait_timeout: WaitTimeout = None,
    is_remote: Annotated[bool, Option("--remote", help="Run on whichever node is granted.")] = False,
    socket: Socket = None,
    server: Server = None,
) -> None:
    """Run a command or an image on GPUs, and give them back.

    A command runs on this host, as you. With --image, --remote, --detach or --nodes it runs on the granted nodes,
    as a submitted job. `rackwise submit` stores one without waiting for its start.

    Example: rackwise run --gpus 1 -- python train.py
    Example: rackwise run --name web --image myapp --memory 20GiB -p 8080:80 --detach
    """
    require_program(what, "rackwise run")
    is_here = not (is_remote or what.image or what.detach or (options.nodes or 1) > 1)
    if is_here and (what.publish or what.mount or what.workdir or what.timeout):
        raise InvalidArgumentError("--publish, --mount, --workdir and --timeout are for --image and --remote")
    if what.detach and options.lease:
        raise InvalidArgumentError("--lease needs this command to stay, so it cannot go with --detach")
    workload, own_secrets = None if is_here else _workload(what), read_secrets(launch.secret or [])
    if workload:
        check_workload(workload, options.nodes or 1)
    if options.lease is None:
        options = replace(options, lease=0 if what.detach else LEASE_SECONDS)
    with connect_patiently(server, socket) as client, connect(server, socket, timeout_seconds=PULL_SECONDS) as patient:
        job = asked_job(patient, launch, options, what.image, f"run-{secrets.token_hex(4)}")
        wanted = Wanted(job, options.node or (), wait or wait_timeout is not None, wait_timeout)
        if workload:
            raise SystemExit(_run_there(client, workload, own_secrets, what, wanted))
        if not options.lease:  # Then only its node can end it, if this command is killed.
            job.lifetime = LIFETIME_LAUNCHER
        environment = variables(what.env) | {VARIABLE_PREFIX + key: text for key, text in own_secrets.items()}
        raise SystemExit(_run_here(client, what.command or [], environment, wanted))


def _run_here(client: Client, command: list[str], environment: Mapping[str, str], wanted: Wanted) -> int:
    from rackwise_cli.launch.local import run_here, unrunnable

    if status := unrunnable(command[0], {**os.environ, **environment}):
        return status
    here = replace(wanted, allowed_nodes=nodes_here(client, wanted.allowed_nodes))
    try:
        return run_held(client, here, partial(run_here, client, command, environment))
    except RackwiseError as error:
        rejections = error.explanation.rejections if error.explanation else ()
        if not wanted.allowed_nodes and any(each.reason == "NODE_NOT_ALLOWED" for each in rejections):
            error.add_note("Only this host was tried. With --remote, it runs on whichever node is granted.")
        raise


def _workload(what: WorkloadOptions) -> Workload:
    workload = what.workload()
    if not what.detach:
        remote.attach(workload, with_terminal=what.wants_terminal)
    return workload


def _run_there(
    client: Client, workload: Workload, own_secrets: Mapping[str, str], what: WorkloadOptions, wanted: Wanted
) -> int:
    job = wanted.job
    if own_secrets and what.detach and job.requeue:  # Nobody will be there to seal them for a later attempt.
        from rackwise.job_secrets import escrow

        escrow(client, job, workload, own_secrets)
        own_secrets = {}
    job.annotations.update(declaration(own_secrets))

    def submit() -> Submission:
        stored = client.submit(
            job,
            workload,
            requeue=job.requeue,
            timeout=what.timeout,
            queue_timeout=wanted.wait_seconds,
            allowed_nodes=wanted.allowed_nodes,
            only_if_free=not wanted.waits,
        )
        for warning in () if what.timeout else unasked_time_limit(job, stored.job):
            say(warning)
        return stored

    run = RemoteRun(client, workload, own_secrets, submit)
    return run.detach() if what.detach else run.attend()


@command()
def exec(name: JobOrAllocation, what: WorkloadOptions, tenant: Tenant = "", server: Server = None) -> None:
    """Run a command or an image on every node of a job that you hold. Example: rackwise exec train -- nvidia-smi"""
    workload = _workload(what)
    with connect_patiently(server) as client:
        allocation = find_place(client, name, tenant)
        started = remote.start(client, allocation, workload, what.timeout)
        if not what.detach:
            raise SystemExit(remote.attend(client, allocation, started))
    if status := started.report_failures():
        raise SystemExit(status)
    print(started.execution_id)
