"""Files of GPU evidence, as NVIDIA's collector writes them: [{"arch", "nonce", "evidence", "certificate"}]."""

import base64
import json
from collections.abc import Iterable
from pathlib import Path

from rackwise_attestation.nvidia.report import NONCE_BYTES
from rackwise_attestation.nvidia.verifier import Evidence
from rackwise_cli.files.text import file_error, read_text

MAX_FILE_BYTES = 16 << 20
MAX_ENTRIES = 1000
_FORM = 'a list of {"arch", "nonce", "evidence", "certificate"}'


def read_evidence(path: Path) -> list[Evidence]:
    try:
        entries = json.loads(read_text(path, MAX_FILE_BYTES))
    except json.JSONDecodeError as error:
        raise file_error(path, error.lineno, f"is not JSON: {error.msg}") from None
    except (RecursionError, ValueError):
        raise file_error(path, None, f"must be {_FORM}") from None
    if isinstance(entries, dict):  # One entry alone, or the list in a wrapper.
        entries = entries.get("evidences", [entries])
    if not isinstance(entries, list) or not all(isinstance(entry, dict) for entry in entries):
        raise file_error(path, None, f"must be {_FORM}")
    if not 1 <= len(entries) <= MAX_ENTRIES:
        raise file_error(path, None, f"has {len(entries)} entries, and must have from 1 to {MAX_ENTRIES}")
    found = []
    for number, entry in enumerate(entries, 1):
        try:
            found.append(_evidence(entry))
        except ValueError as error:
            raise file_error(path, None, f"entry {number}: {error}") from None
    return found


def parse_nonce(text: str) -> bytes:
    try:
        nonce = bytes.fromhex(text.strip().lower().removeprefix("0x"))
    except ValueError:
        nonce = b""
    if len(nonce) != NONCE_BYTES:
        raise ValueError(f"a nonce must be {2 * NONCE_BYTES} hex digits")
    return nonce


def format_evidence(entries: Iterable[Evidence]) -> str:
    return json.dumps(
        [
            {
                "arch": each.architecture,
                "nonce": each.nonce.hex(),
                "evidence": base64.b64encode(each.report).decode(),
                "certificate": base64.b64encode(each.certificates).decode(),
                "developer_tools": each.developer_tools,
            }
            for each in entries
        ],
        indent=2,
    )


def _evidence(entry: dict[str, object]) -> Evidence:
    def text(key: str) -> str:
        if not isinstance(value := entry.get(key), str):
            raise ValueError(f'"{key}" is missing, or is not a string')
        return value

    def decoded(key: str) -> bytes:
        joined = "".join(text(key).split())
        try:
            return base64.b64decode(joined + "=" * (-len(joined) % 4), validate=True)
        except ValueError:
            raise ValueError(f'"{key}" is not base64') from None

    developer_tools = entry.get("developer_tools", False)
    if not isinstance(developer_tools, bool):
        raise ValueError('"developer_tools" must be true or false')
    is_pem = "-----BEGIN" in text("certificate")
    return Evidence(
        nonce=b"" if entry.get("nonce") in (None, "") else parse_nonce(text("nonce")),
        report=decoded("evidence"),
        certificates=text("certificate").encode(errors="replace") if is_pem else decoded("certificate"),
        architecture=text("arch").strip() if "arch" in entry else "",
        developer_tools=developer_tools,
    )
