import pytest

from tests.drivers import DRIVERS


@pytest.fixture(params=DRIVERS)
def driver(request):
    return request.param
