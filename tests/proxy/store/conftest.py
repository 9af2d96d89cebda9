import pytest
from sqlalchemy import text

from rerail.proxy.store import Database
from testbed.servers import Postgres


@pytest.fixture(scope="session")
def postgres():
    with Postgres() as server:
        yield server


@pytest.fixture(params=["sqlite", pytest.param("postgresql", marks=pytest.mark.real)])
def location(request, tmp_path):
    """An empty database of each kind."""
    if request.param == "sqlite":
        return str(tmp_path / "new folder" / "rerail.db")
    database = Database(request.getfixturevalue("postgres").url)
    with database.transaction() as connection:
        connection.execute(text("DROP SCHEMA public CASCADE; CREATE SCHEMA public"))
    database.close()
    return request.getfixturevalue("postgres").url


@pytest.fixture
def database(location):
    database = Database(location)
    yield database
    database.close()
