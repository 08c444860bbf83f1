"""The job that `run` and `submit` ask for."""

from rackwise import Client, Job
from rackwise.facts.annotations import TURN_WEIGHT
from rackwise.v1.execute_pb2 import DescribeImageRequest
from rackwise_cli.launch import accelerators
from rackwise_cli.lookup import label_warnings
from rackwise_cli.options.job import JobOptions
from rackwise_cli.options.launch import LaunchOptions
from rackwise_cli.output import warn

PULL_SECONDS = 2000.0  # Longer than a node's own limit, whose message says more.


def asked_job(patient: Client, launch: LaunchOptions, options: JobOptions, image: str, new_name: str) -> Job:
    """An image's label may ask for accelerators, so a node pulls it first, which can take PULL_SECONDS."""
    job, flags = options.job(launch.name or new_name), accelerators.from_flags(launch.accel)
    warn(*label_warnings(patient, job.prefer_within))
    if launch.weight:
        job.annotations[TURN_WEIGHT] = str(launch.weight)
    if image:
        described = patient.call(DescribeImageRequest(image=image, allowed_nodes=options.node, tenant=job.tenant))
        flags = accelerators.from_label(described.runtime_label, flags) | flags
    return accelerators.with_accelerators(job, flags, keeps_gpus=bool(options.gpus or options.uuid))
