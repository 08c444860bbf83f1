"""Attestation's settings."""

from rackwise.runtime.settings import Seconds
from rackwise.runtime.shared_key import SharedKeySettings


class AttestationSettings(SharedKeySettings):
    verdict_seconds: Seconds = 3600.0
    nonce_seconds: Seconds = 60.0
    failed_retry_seconds: Seconds = 60.0
