"""Checks that this user's processes will be clients of their job's MPS daemon."""

import os
from collections.abc import Mapping
from pathlib import Path

from rackwise import FailedPreconditionError


def require_mps_reach(environment: Mapping[str, str]) -> None:
    """CUDA silently runs a process outside MPS, and without its limits, if the job's daemon will not serve it."""
    if pipe := environment.get("CUDA_MPS_PIPE_DIRECTORY"):
        try:
            owner = Path(pipe).stat().st_uid
        except OSError as error:
            why = f"{pipe}: {error.strerror}. Set the node's mps_folder to a folder that every user can reach"
        else:
            if owner in (0, os.geteuid()):
                return
            why = "the node service is not root, so its daemons serve only its own user"
        raise FailedPreconditionError(f"this user cannot use the job's MPS share: {why}")
