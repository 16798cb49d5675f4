import os
import sys
from types import SimpleNamespace

import pytest

from harness import User
from projects.packages import PASSWORD, USERNAME, add_wheel, serving


@pytest.fixture(scope="module")
def indexes(tmp_path_factory):
    """The private index has corp 1. A stranger has put corp 99 on the public ones."""
    folder = tmp_path_factory.mktemp("indexes")
    for index, name, version in (
        ("public", "tiny", 1),
        ("public", "tiny", 2),
        ("public", "corp", 99),
        ("extra", "corp", 99),
        ("extra", "tiny", 1),
        ("private", "corp", 1),
        ("private", "tiny", 50),
    ):
        add_wheel(folder / index, name, version)
    with serving(folder) as url:
        yield SimpleNamespace(
            folder=folder,
            public=f"{url}/public",
            extra=f"{url}/extra",
            private=f"{url}/private",
            private_with_password=f"{url}/private".replace("//", f"//{USERNAME}:{PASSWORD}@"),
        )


@pytest.fixture
def dev(server, indexes, tmp_path):
    """A user of pip on another machine than the server, which has none of their settings."""
    user = User(tmp_path)
    user.env = {k: v for k, v in user.env.items() if not k.startswith(("PIP_", "UV_", "XDG_"))}
    user.env |= {
        "ROOST_URL": server.url,
        "ROOST_TOKEN": server.token,
        "XDG_CONFIG_HOME": str(tmp_path / "config"),
        "PIP_CONFIG_FILE": os.devnull,
        "PIP_INDEX_URL": indexes.public,
        "PIP_EXTRA_INDEX_URL": indexes.extra,
        "UV_INDEX_PRIVATE_USERNAME": USERNAME,
        "UV_INDEX_PRIVATE_PASSWORD": PASSWORD,
        "UV_PYTHON": sys.executable,
    }
    yield user
    user.close()
