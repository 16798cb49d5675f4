import pytest

from harness import User
from runtime.support import deploy, serve_work


@pytest.fixture(scope="module")
def work(server):
    """The file's server, with work.py deployed."""
    deploy(server)
    return server


@pytest.fixture(scope="module", params=["cgroups", "proc"])
def confined(request, tmp_path_factory):
    """A server with work.py, once for each way of holding limits."""
    user = User(tmp_path_factory.mktemp(request.param))
    try:
        server = serve_work(user, *(["--no-cgroups"] if request.param == "proc" else []))
        by = server.get("/v1/nodes")["nodes"][0]["memory_limits_by"]
        if request.param == "cgroups" and by == "/proc":
            pytest.skip("this user cannot make memory cgroups here")
        assert (by == "/proc") == (request.param == "proc")
        yield server
    finally:
        user.close()
