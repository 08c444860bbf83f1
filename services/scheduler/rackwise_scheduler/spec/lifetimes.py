"""A job's lifetime, which the annotation rackwise.io/held can also name."""

from rackwise.v1 import job_pb2 as pb

ANNOTATION = "rackwise.io/held"

_NAMED = {
    "launcher": pb.LIFETIME_LAUNCHER,
    "detached": pb.LIFETIME_EXECUTION,
    "named": pb.LIFETIME_ACCELERATOR,
    "until-removed": pb.LIFETIME_CONTAINER,
    "while-running": pb.LIFETIME_CONTAINER_RUN,
}


def fill_lifetime(job: pb.Job) -> None:
    job.lifetime = job.lifetime or _NAMED.get(job.annotations.get(ANNOTATION, ""), pb.LIFETIME_UNSPECIFIED)
