"""What a later release has written is refused as such, whatever its shape, and left as it is."""

import pytest

from roost.model.errors import InvalidInput
from roost.sdk.connection.home import find_address
from roost.wire.cluster.tickets import read_ticket

LATER = '{"format": 2, "laid out": "otherwise"}'


@pytest.mark.parametrize(
    ("name", "command", "status"),
    [
        ("server.json", "calls", 2),
        # It is the embedded server that reads this one.
        ("retention.json", "calls", 1),
        ("members/node-1/seat.json", "node", 2),
    ],
)
def test_a_file_in_the_home(user, name, command, status):
    file = user.write(f"home/{name}", LATER)
    said = user.roost(command, status=status).stderr
    assert f"{file} is from a later release; upgrade Roost" in said
    assert file.read_text() == LATER


def test_a_damaged_file_is_not_taken_for_one(user):
    user.write("home/members/node-1/seat.json", '{"format": 1}')
    assert "is damaged; delete it and join again" in user.roost("node", status=2).stderr


def test_the_home_does_not_stand_in_the_way_of_another_server(tmp_path, monkeypatch):
    (tmp_path / "server.json").write_text(LATER)
    monkeypatch.setenv("ROOST_HOME", str(tmp_path))
    monkeypatch.setenv("ROOST_URL", "http://127.0.0.1:1")
    assert find_address().url == "http://127.0.0.1:1"


def test_a_ticket():
    with pytest.raises(InvalidInput, match="later release"):
        read_ticket("roost3-abcd")
