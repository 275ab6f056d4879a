import matplotlib
import pytest
from hypothesis import HealthCheck, settings

import fairfront as ff

matplotlib.use("Agg")
settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def adult():
    return ff.datasets.load_adult()
