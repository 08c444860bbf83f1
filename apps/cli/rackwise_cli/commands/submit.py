"""The command that stores work, to be started with nobody attached."""

import re
import secrets
from contextlib import suppress
from dataclasses import replace
from pathlib import PurePath
from typing import Annotated

from rackwise import Client, InvalidArgumentError, NotFoundError, Workload
from rackwise.facts.workloads import check_workload
from rackwise.v1.submission_pb2 import SubmitResponse
from rackwise_cli.connection import Server, connect
from rackwise_cli.files.script import capture_script
from rackwise_cli.files.secrets import read_secrets
from rackwise_cli.launch.asking import PULL_SECONDS, asked_job
from rackwise_cli.launch.holding import unasked_time_limit
from rackwise_cli.options.job import JobOptions
from rackwise_cli.options.launch import LaunchOptions, require_program
from rackwise_cli.options.shared import DryRun
from rackwise_cli.options.submission import BatchOptions, FormatOrFile, ReplicaOptions, format_and_file
from rackwise_cli.options.workload import WorkloadOptions
from rackwise_cli.output import printable, show, warn
from rackwise_cli.syntax import Option, command
from rackwise_cli.syntax.values import DURATION
from rackwise_cli.text import job_text

_STEM_CHARS = 24


@command(context_settings={"allow_interspersed_args": False})
def submit(
    launch: LaunchOptions,
    batch: BatchOptions,
    service: ReplicaOptions,
    what: WorkloadOptions,
    options: JobOptions,
    output: FormatOrFile = None,
    in_place: Annotated[bool, Option("--in-place", help="Run a script's own file, and no copy made now.")] = False,
    dry_run: DryRun = False,
    wait_timeout: Annotated[
        float | None, Option(value=DURATION, help="Cancel a job that waits in the queue for this long.")
    ] = None,
    _wait: Annotated[bool, Option("--wait", help="Implied: it waits in the queue, and you do not.")] = False,
    _remote: Annotated[bool, Option("--remote", help="Implied: it runs on whichever node is granted.")] = False,
    server: Server = None,
) -> None:
    """Store a job, an array or a service, and print its name.

    It starts in this folder when its turn comes, so you can log out. A script that it names is copied now.

    Example: rackwise submit --name train --gpus 8 --timeout 12h --output train.log -- ./train.sh
    Example: rackwise submit --name sweep --array 0-99%10 --after train --retries 2 -- python sweep.py
    Example: rackwise submit --name web --replicas 3 --ready-path /healthz -- python serve.py
    """
    form, output_path = format_and_file(output)
    _check(launch, batch, service, what, options)
    workload, own_secrets = _workload(what, output_path, copies_script=not in_place), read_secrets(launch.secret or [])
    check_workload(workload, options.nodes or 1, is_submitted=True)
    with connect(server) as client, connect(server, timeout_seconds=PULL_SECONDS) as patient:
        job = asked_job(patient, launch, replace(options, lease=None), what.image, _new_name(workload))
        if own_secrets:
            from rackwise.job_secrets import escrow

            escrow(client, job, workload, own_secrets)
        stored = client.submit(
            job,
            workload,
            array=batch.array.indexes if batch.array else None,
            most_at_once=batch.array.most_at_once if batch.array else 0,
            after=batch.after or (),
            after_any=batch.after_any or (),
            retries=batch.retries,
            backoff=batch.backoff,
            replace_after=batch.replace_after,
            requeue=not batch.no_requeue,
            timeout=what.timeout,
            queue_timeout=wait_timeout,
            allowed_nodes=options.node or (),
            replicas=_replicas(client, service, job.id, job.tenant),
            port=service.port,
            ready_path=service.ready_path,
            max_unavailable=service.max_unavailable,
            update=service.update,
            validate_only=dry_run,
        )
    if not what.timeout:
        warn(*unasked_time_limit(job, stored.job))
    if stored.stopping:
        warn(job_text.summary(stored))
    show(form, SubmitResponse(submission=stored), stored.job.id + " would be accepted" * dry_run)


def _check(
    launch: LaunchOptions, batch: BatchOptions, service: ReplicaOptions, what: WorkloadOptions, options: JobOptions
) -> None:
    require_program(what, "rackwise submit")
    is_service = service.replicas is not None or service.update
    if what.interactive or what.tty or options.lease:
        raise InvalidArgumentError("-i, -t and --lease need a command that stays; use `rackwise run --remote`")
    if options.requeue and batch.no_requeue:
        raise InvalidArgumentError("--requeue and --no-requeue are both given; keep one")
    if service.update and not launch.name:
        raise InvalidArgumentError("--update needs the --name of the service")
    if is_service and (batch.array or batch.retries or batch.no_requeue):
        raise InvalidArgumentError("a replica always starts again, so it takes no --array, --retries or --no-requeue")
    if not is_service and (service.port is not None or service.ready_path or service.max_unavailable):
        raise InvalidArgumentError("--port, --ready-path and --max-unavailable are for a service; give --replicas")


def _workload(what: WorkloadOptions, output_path: str, *, copies_script: bool) -> Workload:
    workload = what.workload()
    workload.output_path = output_path
    if output_path and what.image:  # The file is on the node, where it is found from the caller's folder.
        workload.preferred_directory = WorkloadOptions().workload().preferred_directory
    if copies_script:
        warn(*map(printable, capture_script(workload)))
    return workload


def _new_name(workload: Workload) -> str:
    program = workload.image.rpartition("/")[2].partition(":")[0] or workload.command[workload.script_position]
    stem = re.sub(r"[^A-Za-z0-9_]+", "-", PurePath(program).stem)[:_STEM_CHARS].strip("-")
    return f"{stem or 'job'}-{secrets.token_hex(4)}"


def _replicas(client: Client, service: ReplicaOptions, name: str, tenant: str) -> int | None:
    """An update that gives no number keeps the present one."""
    if service.replicas is not None or not service.update:
        return service.replicas
    with suppress(NotFoundError):
        if (live := client.get_submission(name, tenant=tenant)).HasField("service") and not live.stopping:
            return live.service.replicas
    raise InvalidArgumentError(f"--update finds no live service named {name!r}; give --replicas to start one")
