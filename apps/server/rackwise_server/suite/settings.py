"""Gathers the settings: flags win over RACKWISE_* variables, which win over the file."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import yaml
from pydantic import ValidationError
from pydantic_settings import EnvSettingsSource, SettingsError

from rackwise.errors import InvalidArgumentError
from rackwise_attestation.credentials.settings import CredentialSettings
from rackwise_attestation.ledger.settings import LedgerSettings
from rackwise_attestation.settings import AttestationSettings
from rackwise_cli.files.yaml_document import YamlDocument, problems_of
from rackwise_facility.settings import FacilitySettings
from rackwise_inventory.settings import InventorySettings
from rackwise_node.settings import NodeSettings
from rackwise_scheduler.settings import SchedulerSettings


class SuiteSettings(
    InventorySettings,
    SchedulerSettings,
    AttestationSettings,
    CredentialSettings,
    LedgerSettings,
    FacilitySettings,
    NodeSettings,
):
    """All the services' settings, so that one file can serve them all."""

    console_listen: str | None = None
    console_certificate_file: Path | None = None
    console_key_file: Path | None = None


def load_settings(config: Path | None, assignments: Mapping[str, str], flags: Mapping[str, Any]) -> SuiteSettings:
    document = YamlDocument(config) if config else None
    try:
        from_environment = EnvSettingsSource(SuiteSettings)()
    except SettingsError as error:
        raise InvalidArgumentError(f"a RACKWISE_* variable is not valid JSON: {error}") from None
    from_flags = {key: _read_value(key, text) for key, text in assignments.items()}
    from_flags |= {key: value for key, value in flags.items() if value not in (None, False, {})}
    values: dict[str, Any] = {}
    for source in (document.content if document else {}, from_environment, from_flags):
        for key, value in source.items():
            both_maps = isinstance(value, dict) and isinstance(values.get(key), dict)
            values[key] = values[key] | value if both_maps else value
    for key in (
        "state",
        "socket",
        "join_token_file",
        "ca_certificate_file",
        "ca_key_file",
        "console_certificate_file",
        "console_key_file",
        "ledger_keys",
        "database_password_file",
    ):
        if isinstance(values.get(key), str):  # No shell has seen a path in the file or in --set.
            values[key] = os.path.expanduser(values[key])  # noqa: PTH111
    for key in values:
        if key.startswith("_"):  # pydantic would take it as an option of its own.
            raise InvalidArgumentError(f"{key} is an unknown field")
    try:
        return SuiteSettings(**values)
    except ValidationError as error:
        messages = []
        for location, problem in problems_of(error, SuiteSettings.model_fields):
            key = str(location[0]) if location else ""
            if key in from_environment and key not in from_flags:
                problem += f" (from RACKWISE_{key.upper()})"
            elif document and key in document.content and key not in from_flags:
                problem = document.error(location, problem).message
            messages.append(problem)
        raise InvalidArgumentError("\n".join(messages)) from None


def _read_value(key: str, text: str) -> object:
    if not text.startswith(("[", "{")):
        return text
    try:
        return yaml.load(text, yaml.BaseLoader)
    except yaml.YAMLError:
        raise InvalidArgumentError(f"--set {key} is not a valid list or map") from None
