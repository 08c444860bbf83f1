"""The node service's settings."""

import shlex
from pathlib import Path
from typing import Annotated, Literal

from pydantic import AfterValidator, BeforeValidator, Field
from pydantic_settings import NoDecode

from rackwise.facts.annotations import MAX_TURN_WEIGHT
from rackwise.limits import MAX_CPU_MILLI, MAX_HOST_MEMORY_MIB, MAX_NODE_WATTS
from rackwise.repairs import MAX_CHECK_PROGRAMS
from rackwise.runtime.identity.shared_key import SharedKeySettings
from rackwise.runtime.settings import Seconds


def _label_text(value: object) -> object:
    if isinstance(value, list):
        return ",".join(map(str, value))
    return str(value) if isinstance(value, int) else value


def _words(value: object) -> object:
    return shlex.split(value) if isinstance(value, str) else value


def _names(value: object) -> object:
    return [name.strip() for name in value.split(",") if name.strip()] if isinstance(value, str) else value


def _lines(value: object) -> object:
    if not isinstance(value, str):
        return value
    return [line for line in value.replace("\\\n", " ").splitlines() if line.strip()]


def _without_shell_syntax(command: list[str]) -> list[str]:
    """It would be passed as arguments, and the command would seem to work with its second half never run."""
    if operator := next((word for word in command if word in ("&&", "||", "|", ";", "&", ">", ">>", "<")), ""):
        raise ValueError(f"has {operator}, but no shell runs it: use a script, or sh -c '...'")
    return command


_DEVICE_GLOB = r"^/dev/(\*?[^*]+)*\*?$"  # Without **, which would follow /dev/fd out of /dev.

Words = Annotated[list[str], NoDecode, BeforeValidator(_words)]
_Command = Annotated[Words, AfterValidator(_without_shell_syntax)]


class NodeSettings(SharedKeySettings):
    node_name: str | None = None
    labels: dict[str, Annotated[str, BeforeValidator(_label_text)]] = Field(default_factory=dict)
    force_domains: bool = False
    idle_watts: int | None = Field(default=None, ge=0, le=MAX_NODE_WATTS)
    reserved_cpu_milli: int = Field(default=0, ge=0, le=MAX_CPU_MILLI)
    reserved_host_memory_mib: int = Field(default=0, ge=0, le=MAX_HOST_MEMORY_MIB)
    observe_only: bool = False
    allow_power_capping: bool = False
    allow_mig_switch: bool = False
    allow_vfio: bool = False
    mps_folder: Path | None = None
    shim: bool = True
    shim_folder: Path | None = None
    over_share_seconds: Seconds = 30.0
    socket: Path | None = None
    plugin_folder: Path | None = None
    scrub_memory: bool = True
    reset_timeout_seconds: Seconds = 120.0
    driver_root: Path = Path("/")
    cdi_folder: Path = Path("/var/run/cdi")
    kubelet_folder: Path | None = None
    kubelet_driver_root: Path | None = None
    container_engine: Words = Field(default_factory=list)
    container_options: Words = Field(default_factory=list)
    contain_jobs: bool = True
    control_group: Path | None = None
    shared_devices: Annotated[list[Annotated[str, Field(pattern=_DEVICE_GLOB)]], NoDecode, BeforeValidator(_names)] = (
        Field(default_factory=list, max_length=128)
    )
    max_job_processes: int = Field(default=16_384, ge=16, le=4_000_000)
    execute: Annotated[list[Literal["commands", "images"]], NoDecode, BeforeValidator(_names)] = Field(
        default_factory=list
    )
    execute_user: str = ""
    execute_users: dict[str, str] = Field(default_factory=dict)
    registry_logins: dict[str, Path] = Field(default_factory=dict)
    permitted_mounts: Annotated[list[Annotated[str, Field(pattern="^/")]], NoDecode, BeforeValidator(_names)] = Field(
        default_factory=list
    )
    advertise_address: str = ""
    max_turn_weight: int = Field(default=10, ge=1, le=MAX_TURN_WEIGHT)
    turn_stretch: float = Field(default=1.0, ge=0, le=100)
    idle_retry_seconds: Seconds = 10.0
    swap_timeout_seconds: Seconds = 120.0
    challenge_poll_seconds: Seconds = 30.0
    allow_gpu_proof: bool = True
    gpu_proof_at_minimum_power: bool = False
    set_gpus_ready: bool = False

    monitor_seconds: Seconds = 5.0
    detect_seconds: Seconds = 60.0
    driver_timeout_seconds: Seconds = 10.0
    max_temperature_celsius: int = Field(default=95, ge=1)
    max_utilization_percent: int | None = Field(default=None, ge=1, le=100)
    good_samples: int = Field(default=3, ge=1)
    quarantine_xids: frozenset[int] = frozenset()
    allow_unwatched_gpus: bool = False
    rdma_ports: Annotated[
        list[Annotated[str, Field(pattern=r"^[\w.-]+:[0-9]+$")]] | None, NoDecode, BeforeValidator(_names)
    ] = Field(default=None, max_length=64)

    check_when: Annotated[list[Literal["new", "error", "cleared"]], NoDecode, BeforeValidator(_names)] = Field(
        default=["new", "error", "cleared"]
    )
    self_test: bool = True
    dcgm_level: int = Field(default=1, ge=0, le=4)
    check_programs: Annotated[list[Annotated[_Command, Field(min_length=1)]], NoDecode, BeforeValidator(_lines)] = (
        Field(default_factory=list, max_length=MAX_CHECK_PROGRAMS)
    )
    check_timeout_seconds: Seconds = 300.0
    allow_repair: bool = False
    reboot_command: _Command = Field(default_factory=list)
    reboot_timeout_seconds: Seconds = 900.0
    repair_interval_seconds: float = Field(default=7 * 86400, ge=0)
