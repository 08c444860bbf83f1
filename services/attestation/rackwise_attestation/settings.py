"""Attestation's settings."""

from pydantic import BaseModel, ConfigDict, Field

from rackwise.limits import MAX_DEVICE_MEMORY_MIB
from rackwise.runtime.identity.shared_key import SharedKeySettings
from rackwise.runtime.settings import Seconds
from rackwise_attestation.nvidia.settings import NvidiaSettings


class WorkDeadline(BaseModel):
    """The memory is part of what it is for, since it sets the size of the work."""

    model_config = ConfigDict(extra="forbid", frozen=True, str_strip_whitespace=True)

    model: str = Field(min_length=1)
    memory_mib: int = Field(ge=1, le=MAX_DEVICE_MEMORY_MIB)
    seconds: float = Field(gt=0, le=100)


class AttestationSettings(SharedKeySettings):
    verdict_seconds: Seconds = 3600.0
    nonce_seconds: Seconds = 60.0
    failed_retry_seconds: Seconds = 60.0
    gpu_proof_deadlines: tuple[WorkDeadline, ...] = ()
    gpu_proof_verdict_seconds: Seconds = 86_400.0
    gpu_proof_retry_seconds: Seconds = 300.0
    nvidia: NvidiaSettings = NvidiaSettings()
