import pytest

from harness import User
from values.rig import APP, Rig


@pytest.fixture(scope="module")
def rig(tmp_path_factory):
    user = User(tmp_path_factory.mktemp("values"))
    server = user.serve()
    server.deploy(APP)
    yield Rig(user, server)
    user.close()
