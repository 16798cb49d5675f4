import pytest

from harness import User
from jobs.rig import source


@pytest.fixture(scope="module", params=["sqlite", pytest.param("postgres", marks=pytest.mark.long)])
def flags(request):
    """Gives the options for a server with a new store."""
    if request.param == "sqlite":
        return lambda: ()
    postgres = request.getfixturevalue("postgres")
    return lambda: ("--store", postgres.new_database())


@pytest.fixture(scope="module")
def shop(flags, tmp_path_factory):
    """A server on each kind of store, with the app of `rig`."""
    user = User(tmp_path_factory.mktemp("jobs"))
    server = user.serve(*flags())
    server.deploy(source(user))
    yield server
    user.close()
