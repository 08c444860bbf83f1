"""Facility's settings."""

from rackwise.runtime.settings import Seconds
from rackwise_facility.redfish.settings import RedfishSettings


class FacilitySettings(RedfishSettings):
    meter_silence_seconds: Seconds = 30.0
