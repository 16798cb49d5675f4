"""What a node is told of the client's surroundings."""

from roost.components.coign.remote.surroundings import of_client


def test_roosts_own_credentials_stay_at_the_client(monkeypatch):
    for name in ("ROOST_TOKEN", "ROOST_KEY", "GREETING"):
        monkeypatch.setenv(name, "made-up")
    given = of_client(None, None, may_use_machine=False).variables
    assert [name for name, value in given.items() if value == "made-up"] == ["GREETING"]
