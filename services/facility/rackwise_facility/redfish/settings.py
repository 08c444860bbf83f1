"""Which meters to read, how often, and with what credentials."""

import os
from ipaddress import ip_address
from pathlib import Path
from typing import Annotated, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, field_validator, model_validator
from pydantic_settings import SettingsConfigDict

from rackwise.errors import InvalidArgumentError
from rackwise.facts.names import check_labels, check_name, quoted
from rackwise.runtime.settings import RuntimeSettings, Seconds

MAX_METERS = 10_000
MAX_URL_CHARS = 2048

# No shell has seen a path in the config file. Path.expanduser would raise on an unknown user.
_File = Annotated[Path, AfterValidator(lambda path: Path(os.path.expanduser(path)))]  # noqa: PTH111


class RedfishMeter(BaseModel):
    # A refused URL may hold a password, so no error repeats its input.
    model_config = ConfigDict(extra="forbid", frozen=True, hide_input_in_errors=True, str_strip_whitespace=True)

    url: str
    pdu: str | None = None
    node: str | None = None
    credentials_file: _File | None = None
    ca_file: _File | None = None

    @property
    def subject(self) -> str:
        """What it measures: `pdu:fra/p1` or `node:n1`."""
        return f"pdu:{self.pdu}" if self.pdu else f"node:{self.node}"

    @property
    def may_carry_credentials(self) -> bool:
        url = urlsplit(self.url)
        if url.scheme == "https" or url.hostname == "localhost":
            return True
        try:
            return ip_address(url.hostname or "").is_loopback
        except ValueError:
            return False

    @field_validator("url")
    @classmethod
    def _check_url(cls, text: str) -> str:
        if len(text) > MAX_URL_CHARS:
            raise ValueError(f"has {len(text)} characters; the limit is {MAX_URL_CHARS}")
        # Anywhere, not only before the host: a "/" in a password would move the "@" into the path.
        if "@" in text:
            raise ValueError("must not hold a user or a password; put them in a credentials file")
        try:
            url = urlsplit(text)
            valid = url.scheme in ("http", "https") and bool(url.hostname) and url.port != 0
        except ValueError:
            valid = False
        if not valid or not text.isprintable() or " " in text:
            raise ValueError("must look like https://HOST[:PORT]/redfish/v1/...")
        if url.fragment:
            raise ValueError("must name a whole resource; leave out the part from # on")
        return text

    @field_validator("pdu")
    @classmethod
    def _check_pdu(cls, text: str | None) -> str | None:
        if text is None:
            return None
        parts = [part.strip() for part in text.removeprefix("pdu:").split("/")]
        try:
            check_labels("pdu", {"pdu": ",".join(parts)})
            valid = len(parts) <= 2 and "," not in text
        except InvalidArgumentError:
            valid = False
        if not valid:
            raise ValueError(f"is {quoted(text)}; write one PDU's name, or SITE/NAME")
        return "/".join(parts)

    @field_validator("node")
    @classmethod
    def _check_node(cls, text: str | None) -> str | None:
        try:
            if text is not None:
                check_name("", text)
        except InvalidArgumentError as error:
            raise ValueError(error.message.strip()) from None
        return text

    @model_validator(mode="after")
    def _check_together(self) -> Self:
        if (self.pdu is None) == (self.node is None):
            raise ValueError("needs exactly one of pdu and node")
        if self.credentials_file and not self.may_carry_credentials:
            raise ValueError("has a credentials_file, which plain http would expose; use https")
        return self


class RedfishSettings(RuntimeSettings):
    model_config = SettingsConfigDict(hide_input_in_errors=True)

    redfish_meters: list[RedfishMeter] = Field(default_factory=list)
    redfish_credentials_file: _File | None = None
    redfish_ca_file: _File | None = None
    redfish_poll_seconds: Seconds = 5.0
    redfish_timeout_seconds: Seconds = 10.0

    @field_validator("redfish_meters", mode="before")
    @classmethod
    def _check_list(cls, meters: object) -> object:
        # pydantic's own errors for these would be shown with their input.
        if not isinstance(meters, list | tuple):
            raise ValueError("must be a list of meters, each with a url and a pdu or a node")
        if len(meters) > MAX_METERS:
            raise ValueError(f"has {len(meters)} entries; the limit is {MAX_METERS}")
        return meters

    @field_validator("redfish_meters")
    @classmethod
    def _check_subjects(cls, meters: list[RedfishMeter]) -> list[RedfishMeter]:
        seen: set[str] = set()
        for meter in meters:
            if meter.subject in seen:
                raise ValueError(f"has two meters for {meter.subject}; each reading would replace the other's")
            seen.add(meter.subject)
        return meters
