"""Mistakes and second tries, as someone who has read only the docs meets them."""

import json
from datetime import date
from enum import Enum

import pytest

from roost.model.errors import InvalidInput
from roost.sdk.run.entry import bind_arguments

APP = """
    import roost

    @roost.function(timeout_s=60, memory_mb=512)
    def size(data, times=1):
        print("measuring")
        return len(data) * times

    @roost.function
    def invert(x, top=1):
        return top / x

    def main(x: int):
        return list(invert.map([1, x], kwargs={"top": 4})), size.remote(b"ab")
"""


@pytest.fixture(scope="module")
def shop(server):
    server.deploy(APP, "shop")
    return server


def test_a_runs_failures_are_retried_with_mended_code(shop):
    user = shop.user
    user.roost("run", "shop.py", 0, status=1)
    job = user.json("jobs")["jobs"][0]["id"]
    assert "the same code as before" in user.roost("retry", job, status=1).stderr
    user.write("mended/shop.py", APP.replace("top / x", "top / (x or 8)"))
    again = user.json("retry", job, "mended/shop.py")
    results = [call["result"] for call in shop.get(f"/v1/calls?job={again['id']}")["calls"]]
    assert 0.5 in results
    assert f"Last retried as job {again['id']}: succeeded" in user.roost("jobs", job).stdout


def test_following_a_detached_run_shows_what_an_attached_one_would(shop):
    user = shop.user
    good, bad = (user.roost("run", "--detach", "shop.py", x).stdout.strip() for x in (2, 0))
    assert user.roost("logs", "-f", good).stdout == "measuring\n[[4.0, 2.0], 2]\n"
    assert "ZeroDivisionError" in user.roost("logs", "-f", bad, status=1).stderr


def test_an_invoke_only_token_sees_no_code_and_loosens_no_limit(shop):
    token = shop.request("POST", "/v1/tokens", {}).json["token"]

    def invoke(function, body, **headers):
        headers = {"Authorization": f"Bearer {token}"} | {
            name.replace("_", "-"): value for name, value in headers.items()
        }
        return shop.request("POST", f"/v1/functions/shop.{function}/invoke", body, headers)

    error = invoke("invert", {"x": 0}).json["error"]
    assert (error["type"], error["traceback"]) == ("ZeroDivisionError", None)
    assert invoke("size", b"abc", Roost_Timeout_S="59").body == b"3"
    for header in ({"Roost_Timeout_S": "61"}, {"Roost_Memory_Mb": "513"}, {"Roost_Retries": "1"}):
        assert invoke("size", b"abc", **header).status == 403
    program = """
        import roost
        size = roost.Function.lookup("shop.size")
        print(size.remote(b"abc", times=2), size.remote(data=b"a"))
    """
    assert shop.user.python(program, env={"ROOST_TOKEN": token}).stdout == "6 1\n"


def test_a_binary_body_is_taken_whole_or_refused(shop):
    path = "/v1/functions/shop.size"
    form = {"Content-Type": "multipart/form-data; boundary=x"}
    assert "--data-binary" in shop.request("POST", f"{path}/invoke", b"--x", form).body.decode()
    assert shop.request("POST", f"{path}/invoke?times=2", b"abc").status == 400
    (shop.user.folder / "cat.png").write_bytes(b"\x89PNG\xff")
    assert json.loads(shop.user.roost("call", "shop.size", "--data-file", "cat.png").stdout) == 5


def test_a_deploy_says_what_it_left_out(shop):
    shop.user.write("folder/app.py", APP)
    shop.user.write("folder/.gitignore", "*.bin\n")
    shop.user.write("folder/weights.bin", "")
    said = shop.user.roost("deploy", "folder").stderr
    assert "weights.bin" in said


class Mode(Enum):
    FULL = "full"


def test_words_become_dates_lists_and_enums_and_never_the_wrong_type(capsys):
    def main(day: date, mode: Mode, ids: list[int] | None = None, where: dict | None = None):
        """Backfill a day."""

    bound = bind_arguments(main, ["2026-03-01", "full", "--ids", "1", "--ids=2"])
    assert bound.arguments == {"day": date(2026, 3, 1), "mode": Mode.FULL, "ids": [1, 2]}
    with pytest.raises(InvalidInput, match="cannot be made a dict"):
        bind_arguments(main, ["2026-03-01", "full", "--where", "a"])
    with pytest.raises(SystemExit):
        bind_arguments(main, ["--help"])
    assert "Backfill a day." in capsys.readouterr().out
