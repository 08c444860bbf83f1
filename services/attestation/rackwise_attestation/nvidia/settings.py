"""Where references and revocations come from, and which roots are trusted. Nothing is fetched unless a URL is set."""

from pathlib import Path
from typing import Annotated

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, HttpUrl

from rackwise.runtime.settings import Seconds
from rackwise.runtime.startup import StartupError
from rackwise_attestation.nvidia.chains import DEVICE_ROOT, RIM_ROOT


def _plain_hex(value: object) -> object:
    """OpenSSL prints a fingerprint in capitals, with colons."""
    return value.replace(":", "").lower() if isinstance(value, str) else value


Fingerprint = Annotated[str, Field(pattern="^[0-9a-f]{64}$"), BeforeValidator(_plain_hex)]


class NvidiaSettings(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    rim_folder: Annotated[Path, AfterValidator(Path.expanduser)] | None = None
    rim_service_url: HttpUrl | None = None
    ocsp_url: HttpUrl | None = None
    fetch_timeout_seconds: Annotated[Seconds, Field(le=20)] = 5.0
    require_revocation_check: bool = True
    developer_tools_allowed_on: frozenset[str] = frozenset()
    device_roots: frozenset[Fingerprint] = frozenset({DEVICE_ROOT})
    rim_roots: frozenset[Fingerprint] = frozenset({RIM_ROOT})

    def check(self) -> None:
        if self.rim_folder and not self.rim_folder.is_dir():
            raise StartupError(f"the folder of references {self.rim_folder} is not a folder")
