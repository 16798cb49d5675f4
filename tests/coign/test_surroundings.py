"""What a node is told of the client's surroundings."""

from roost.components.coign.remote.surroundings import installed_sites, of_client
from roost.components.coign.remote.view import fingerprint


def test_roosts_own_credentials_stay_at_the_client(monkeypatch):
    for name in ("ROOST_TOKEN", "ROOST_KEY", "GREETING"):
        monkeypatch.setenv(name, "made-up")
    given = of_client(None, None, may_use_machine=False).variables
    assert [name for name, value in given.items() if value == "made-up"] == ["GREETING"]


def test_a_folder_of_packages_is_the_clients_unless_the_node_has_the_same_versions(tmp_path):
    (tmp_path / "tool-1.0.dist-info").mkdir()
    installed = {str(tmp_path): ("*-info", fingerprint(str(tmp_path), "*-info"))}
    given = of_client(None, None, may_use_machine=False)._replace(installed=installed)
    assert installed_sites(given) == {str(tmp_path): None}
    (tmp_path / "tool-1.0.dist-info").rename(tmp_path / "tool-2.0.dist-info")
    assert installed_sites(given) == {str(tmp_path): "client"}
