"""The generic plugin's YAML file."""

import shlex
from typing import Annotated, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, model_validator

from rackwise.errors import InvalidArgumentError
from rackwise.v1 import plugin_pb2 as pb
from rackwise_node.plugins.answers import check_path, check_status, check_variable


def _listed(value: object) -> object:
    return [value] if isinstance(value, str) else value


def _words(value: object) -> object:
    return shlex.split(value) if isinstance(value, str) else value


def _path(value: object) -> object:
    return {"host": value} if isinstance(value, str) else value


def _one_line(value: object) -> object:
    return " ".join(value.split()) if isinstance(value, str) else value


def _lower(value: object) -> object:
    return value.lower() if isinstance(value, str) else value


Model = Annotated[str, BeforeValidator(_one_line)]
Keyword = Annotated[str, BeforeValidator(_lower)]
Texts = Annotated[list[str], BeforeValidator(_listed)]
Command = Annotated[list[str], BeforeValidator(_words)]


class _Strict(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)


class HostPath(_Strict):
    host: str
    container: str = ""
    writable: bool = False

    def message(self) -> pb.PluginPath:
        return pb.PluginPath(host_path=self.host, container_path=self.container, writable=self.writable)


Paths = Annotated[list[Annotated[HostPath, BeforeValidator(_path)]], BeforeValidator(_listed)]


class Device(_Strict):
    id: str
    paths: Paths = Field(min_length=1)
    model: Model = ""
    runtimes: Texts = []  # Empty means all of the plugin's.
    memory_mib: int | None = Field(default=None, ge=1, lt=2**31)
    power_limit_watts: int | None = Field(default=None, ge=1, lt=2**31)
    pci_address: str = ""


class Runtime(_Strict):
    name: str
    mounts: Paths = []
    environment: dict[str, str] = {}


def _runtime(value: object) -> object:
    return {"name": value} if isinstance(value, str) else value


class GenericConfig(_Strict):
    kind: Keyword
    vendor: Keyword
    model: Model = ""
    devices: list[Device] = Field(min_length=1)
    runtimes: Annotated[list[Annotated[Runtime, BeforeValidator(_runtime)]], BeforeValidator(_listed)]
    shared_paths: Paths = []
    mounts: Paths = []
    environment: dict[str, str] = {}
    prepare: Command = []
    reset: Command = []
    timeout_seconds: float = Field(default=60, gt=0, le=3600)

    def describe(self, device: Device) -> pb.PluginDevice:
        return pb.PluginDevice(
            id=device.id,
            kind=self.kind,
            vendor=self.vendor,
            model=device.model or self.model,
            runtimes=device.runtimes or [runtime.name for runtime in self.runtimes],
            memory_mib=device.memory_mib,
            power_limit_watts=device.power_limit_watts,
            pci_address=device.pci_address,
            device_nodes=[path.host for path in device.paths],
        )

    @model_validator(mode="after")
    def _is_a_valid_plugin(self) -> Self:
        declared = {runtime.name for runtime in self.runtimes}
        owners: dict[str, str] = {}
        for device in self.devices:
            if unknown := set(device.runtimes) - declared:
                raise ValueError(f"device {device.id} names the runtime {min(unknown)}, which is not under runtimes")
            for path in device.paths:
                if owners.setdefault(path.host, device.id) != device.id:
                    raise ValueError(f"two devices have {path.host}; put a node that all need under shared_paths")
        try:
            self._check_needs()
            check_status(pb.GetPluginStatusResponse(devices=map(self.describe, self.devices)))
        except InvalidArgumentError as error:
            raise ValueError(error.message) from None
        return self

    def _check_needs(self) -> None:
        paths = [*self.shared_paths, *self.mounts, *(path for device in self.devices for path in device.paths)]
        for path in (*paths, *(mount for runtime in self.runtimes for mount in runtime.mounts)):
            check_path("the file", path.host)
            check_path("the file", path.container or path.host)
        for environment in (self.environment, *(runtime.environment for runtime in self.runtimes)):
            for name, value in environment.items():
                check_variable("environment", name, value)


FIELDS = [name for model in (GenericConfig, Device, Runtime, HostPath) for name in model.model_fields]
