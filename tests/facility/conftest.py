import pytest

from tests.facility.facility_double import FacilityDouble


@pytest.fixture
async def facility(tmp_path):
    double = FacilityDouble(tmp_path)
    yield double
    await double.stop()
