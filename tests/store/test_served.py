"""`roost serve --store`, from the outside. The tests of clusters use it with a bus."""

import signal

import pytest

APP = """
    import roost

    @roost.function
    def echo(text):
        print(text)
        return text
"""


@pytest.mark.slow
def test_a_server_alone_keeps_its_records_in_postgres(user, postgres, admin):
    server = user.serve("--store", postgres.url)
    server.deploy(APP)
    record = server.call("app.echo", text="a\0b")
    assert record["result"] == "a\0b"
    other = {"ROOST_HOME": str(user.folder / "other")}
    refused = user.roost("serve", "--port", 0, "--store", postgres.url, env=other, status=2)
    assert "another server" in refused.stderr

    server.stop(signal.SIGKILL)
    server = user.serve("--store", postgres.url)
    assert server.final(record["id"])["result"] == "a\0b"
    assert server.get("/v1/calls?function=app")["calls"][0]["id"] == record["id"]
    assert server.request("GET", "/v1/calls?function=a%00&job=%00").status < 500
    assert not (user.home / "roost.db").exists()
