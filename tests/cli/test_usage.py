"""Help, and bad input: status 2 with one line that names the cause."""

import re
import shlex
import signal
import sys

import pytest
import typer

from roost import __version__
from roost.cli import main
from roost.sdk.connection import link

TREE = typer.main.get_command(main.build_app()).commands
COMMANDS = sorted(TREE)
SUBCOMMANDS = [f"{name} {sub}" for name in COMMANDS for sub in getattr(TREE[name], "commands", ())]


@pytest.fixture
def run_here(served, monkeypatch, capsys):
    """Runs a command in this process, which is many times quicker than starting one."""
    monkeypatch.delenv("ROOST_URL", raising=False)
    monkeypatch.setenv("ROOST_HOME", str(served.user.home))
    monkeypatch.chdir(served.user.folder)
    on_sigterm = signal.getsignal(signal.SIGTERM)

    def run(line):
        monkeypatch.setattr(sys, "argv", ["roost", *shlex.split(line)])
        with pytest.raises(SystemExit) as exit:
            main.main()
        return exit.value.code, *capsys.readouterr()

    yield run
    signal.signal(signal.SIGTERM, on_sigterm)
    vars(link._local).clear()


@pytest.mark.parametrize("command", COMMANDS + SUBCOMMANDS)
def test_every_command_has_help_with_an_example_and_json(run_here, command):
    status, stdout, _ = run_here(f"{command} --help")
    assert status == 0
    assert re.search(rf"Example:\n +roost {command}\b", stdout)
    assert "--json" in stdout


def test_roost_alone_lists_the_commands(run_here):
    status, stdout, _ = run_here("")
    assert status == 0 and all(f"  {command} " in stdout for command in COMMANDS)
    assert run_here("-h") == (0, stdout, "")
    assert run_here("--version") == (0, f"roost {__version__}\n", "")


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("launch", "launch"),
        ("depoly", "Did you mean 'deploy'"),
        ("calls --colour", "--colour"),
        ("calls --limit many", "--limit"),
        ("calls --limit 0", "limit must be"),
        ("calls --status done", "no status 'done'"),
        ("calls --parent 12", "parent must be"),
        ("call", "APP.FUNCTION"),
        ("call app.gret", "gret"),
        ("call greet", "greet"),
        ("call ''", "APP.FUNCTION"),
        ("call app.greet name=Ann", "not valid JSON"),
        ("call app.greet [1]", "JSON object"),
        ("call app.greet @missing.json", "missing.json"),
        ("call app.greet @/dev/null", "/dev/null is empty"),
        ("call app.greet --timeout-s 0", "timeout_s must be"),
        ("cancel 12", "no call or job"),
        ("cancel ffffffffffffffff", "no call or job"),
        ("jobs nothing", "no job"),
        ("jobs --limit 0", "limit must be"),
        ("retry nothing", "no job"),
        ("rollback nothing", "nothing"),
        ("undeploy nothing", "nothing"),
        ("secret set 1A x", "environment variable"),
        ("secret set A --from-file missing.txt", "missing.txt"),
        ("token create --scope root", "--scope"),
        ("token create --scope full --app app", "one app"),
        ("token revoke nothing", "no token"),
        ("namespace create a.b", "a.b"),
        ("namespace create default", "exists"),
        ("explain 0000000000000001", "no call"),
        ("logs 0000000000000001", "no call"),
        ("logs nothing", "nothing"),
        ("functions nothing", "nothing"),
        ("deploy missing.py", "missing.py"),
        ("deploy app.py --name a.b", "a.b"),
        ("deploy broken.py", "broken.py, line 1"),
        ("run missing.py", "missing.py"),
        ("run broken.py", "broken.py, line 1"),
        ("run app.py", "no main()"),
        ("run --nodes 0 app.py", "at least one node"),
        ("serve --nodes 100000", "at most one a core"),
        ("serve --port 70000", "--port"),
    ],
)
def test_bad_input(served, run_here, line, cause):
    served.user.write("broken.py", "def main(:")
    status, stdout, stderr = run_here(line)
    assert (status, stdout) == (2, "")
    assert re.fullmatch(rf"roost: .*{re.escape(cause)}.*\n", stderr)


def test_a_bad_policy_or_store_stops_the_server_with_one_line(user):
    said = user.roost("serve", "--port", 0, "--node-policy", "best", status=2).stderr
    assert re.fullmatch(r"roost: no node policy 'best'.*\n", said)
    user.write("home/roost.db", "some notes\n" * 100)
    said = user.roost("serve", "--port", 0, status=2).stderr
    assert re.fullmatch(r"roost: .*roost.db: file is not a database\n", said)


def test_without_a_server_a_command_that_needs_one_fails_and_says_so(user):
    said = user.roost("call", "app.greet", status=1).stderr
    assert re.fullmatch(r"roost: no server is running .*`roost serve`.*\n", said)


@pytest.mark.parametrize(
    ("saved", "warned"),
    [(b"key\n", False), ("key\r\n".encode("utf-16"), False), (b"key \n", True), (b"key\n\n", True)],
)
def test_stray_white_space_around_a_secret_is_mentioned(served, run_here, saved, warned):
    (served.user.folder / "key.txt").write_bytes(saved)
    status, stdout, stderr = run_here("secret set KEY --from-file key.txt")
    assert (status or 0, stdout, "white space" in stderr) == (0, "Set KEY.\n", warned)
