import threading

import pytest

from roost.cli.simulate import traces
from roost.cli.simulate.replay import replay
from roost.model.errors import InvalidInput
from roost.sdk.connection import link

APP = """
    import roost

    @roost.function
    def ping():
        pass
"""


@pytest.fixture
def calls(user):
    rows = [f"ping,2024-05-01T10:{minute:02}:30Z" for minute in (0, 0, 5, 20)]
    return user.write("calls.csv", "\n".join(["name,timestamp", *rows]))


def test_json_lists_the_policies_as_they_were_asked_for(user, calls):
    names = ["fixed:60", "Fixed:010", "hybrid:range_min=4", "fixed:60"]
    answer = user.json("replay", calls, *(f"--policy={name}" for name in names))
    keys = "name", "cold_starts", "cold_percent_p75", "wasted_minutes", "loads", "wasted_gb_hours"
    assert [[policy[key] for key in keys] for policy in answer["policies"]] == [
        ["fixed:60", 1, 25, 18, 1, None],
        ["Fixed:010", 2, 50, 14, 2, None],
        ["hybrid:range_min=4", 3, 75, 8, 3, None],
        ["fixed:60", 1, 25, 18, 1, None],
    ]
    assert (answer["by"], answer["trace"]["calls"], answer["trace"]["minutes"]) == ("app", 4, 21)


def test_people_get_a_table_of_the_default_policies_and_a_report(user, calls):
    page = calls.with_name("page.html")
    lines = user.roost("replay", calls, "--by", "function", "--report", page).stdout.splitlines()
    assert [line.split()[0] for line in lines[2:6]] == ["POLICY", "fixed:10", "hybrid", "forecast"]
    assert "Cold starts across functions" in page.read_text()


def test_a_bad_policy_is_one_line_and_status_2(user):
    said = user.roost("replay", "missing.csv", "--policy", "lru", status=2).stderr
    assert said.startswith("roost: no warmth policy 'lru'") and said.count("\n") == 1


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ({"policy": ["fixed:1"] * 65}, "at most 64 policies"),
        ({"report": "no/folder.html"}, "there is no folder"),
        ({"report": "."}, "it is a folder"),
        ({"report": "calls.csv"}, "would overwrite"),
        ({"report": "page.html"}, "missing.csv"),
    ],
)
def test_options_are_checked_before_the_trace_is_read(calls, monkeypatch, options, complaint):
    monkeypatch.chdir(calls.parent)
    with pytest.raises(InvalidInput, match=complaint):
        replay(["missing.csv", str(calls)], **options)
    assert not calls.with_name("page.html").exists()


def test_a_report_does_not_overwrite_the_trace_under_another_name(calls):
    (page := calls.with_name("linked.html")).hardlink_to(calls)
    with pytest.raises(InvalidInput, match="would overwrite"):
        replay([str(calls)], report=str(page))


def test_the_servers_own_history_is_a_trace(user, monkeypatch):
    server = user.serve()
    monkeypatch.setenv("ROOST_HOME", str(user.home))
    monkeypatch.delenv("ROOST_URL", raising=False)
    monkeypatch.delenv("ROOST_TOKEN", raising=False)
    monkeypatch.setattr(link, "_local", threading.local())
    monkeypatch.setattr(traces, "PAGE_CALLS", 2)
    with pytest.raises(InvalidInput, match="no records of calls"):
        traces.load_trace(["server"], {})
    server.deploy(APP)
    for _ in range(5):
        server.call("app.ping")
    trace = traces.load_trace(["server"], {})
    assert (trace.apps, trace.functions, trace.triggers) == (["app"], ["app.ping"], ["http"])
    assert trace.calls.tolist() == [5]
