"""Inventory's settings."""

from typing import Self

from pydantic import Field, model_validator

from rackwise.runtime.settings import RuntimeSettings, Seconds


class InventorySettings(RuntimeSettings):
    heartbeat_seconds: Seconds = 5.0
    silence_seconds: Seconds = 15.0
    repair_limit_percent: int = Field(default=10, ge=0, le=100)

    @model_validator(mode="after")
    def _one_late_heartbeat_is_not_silence(self) -> Self:
        if self.silence_seconds < 2 * self.heartbeat_seconds:
            raise ValueError("silence_seconds must be at least twice heartbeat_seconds")
        return self
