"""The manual's examples work. A fence's info string says how its block is checked:

    python file=app.py   is written to that file; so is a block of any other language
    python run, sh run   is run, and must succeed
    python               must compile, and name only what `roost` has, with keywords that it takes
    sh                   its `roost` and `make` lines must name commands and flags that exist
    json, toml, yaml     must parse
    nginx                is run by the tests in tests/proxy
    text                 is output or a diagram, and is not checked

A page's blocks are written and run from top to bottom in one shell, so variables carry over. The
shell is in a folder of its own, with a clone's README.md, docs/ and examples/. A server is running,
unless the page has a `roost serve` of its own, which then goes to the background as if it had a
second terminal. Either way a free port stands in for the default one.
"""

import json
import os
import re
import shlex
import shutil
import signal
import socket
import sys
import tomllib
from contextlib import suppress
from pathlib import Path
from subprocess import STDOUT

import pytest
import yaml

from docs.manual import EXAMPLES_PAGES, PAGES, README, ROOT, blocks, code_spans, name
from docs.reading import python_faults, shell_faults

CHECKS = {"python": python_faults, "sh": shell_faults}
PARSERS = {"json": json.loads, "toml": tomllib.loads, "yaml": yaml.safe_load, "text": str}
PARSERS |= {"nginx": str, "mermaid": str}
SERVE = re.compile(r"^(roost serve[^#\n]*)", re.MULTILINE)
AWAIT_SERVER = "until roost nodes >/dev/null 2>&1; do kill -0 $!; done "


@pytest.mark.parametrize("page", PAGES + EXAMPLES_PAGES, ids=name)
def test_examples_name_only_what_exists(page):
    faults = []
    for block in blocks(page):
        assert block.language in CHECKS | PARSERS, f"{block.place}: say the block's language"
        assert len(block.marks) == block.runs + bool(block.file), f"{block.place}: unknown mark"
        if block.language in CHECKS:
            faults += [f"{block.place}: {fault}" for fault in CHECKS[block.language](block.text)]
        else:
            assert not block.runs, f"{block.place}: only python and sh can run"
            PARSERS[block.language](block.text)
    for span in code_spans(page):
        if span.startswith(("roost ", "make ")):
            # A synopsis brackets what is optional.
            faults += shell_faults(span.replace("[", "").replace("]", ""))
    assert faults == []


@pytest.mark.parametrize(
    ("language", "example", "fault"),
    [
        ("python", "roost.Function.find('a.b')", "no roost.Function.find"),
        ("python", "from roost import task", "no roost.task"),
        ("python", "@roost.function(memory_gb=1)\ndef f(): ...", "memory_gb"),
        ("sh", "roost serve &  # it's up\nroost launch app.py", "roost has no command launch"),
        ("sh", "T=$(roost token create \\\n --ap a)", "roost token create has no --ap"),
        ("sh", "A=b roost run --nodes 2 --fast app.py --limit 5", "roost run has no --fast"),
        ("sh", "make PYTHON=python3 docs", "no make target docs"),
    ],
)
def test_a_wrong_example_is_noticed(language, example, fault):
    (found,) = CHECKS[language](example)
    assert fault in found


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def as_shell(block, port):
    text = block.text.replace("127.0.0.1:7667", f"127.0.0.1:{port}")
    lines = [f"echo '--- {block.place}'"]
    if block.file:
        lines.append(f"mkdir -p {Path(block.file).parent}")
        lines.append(f"printf %s {shlex.quote(text)} > {block.file}")
    if block.runs and block.language == "python":
        lines.append(f"python {block.file}" if block.file else f"python -c {shlex.quote(text)}")
    elif block.runs:
        lines.append(SERVE.sub(rf"\1 --port {port} &\n{AWAIT_SERVER}", text))
    return "\n".join(lines)


@pytest.mark.long
@pytest.mark.parametrize("page", [p for p in PAGES if any(b.runs for b in blocks(p))], ids=name)
def test_examples_run(user, page):
    shutil.copy(README, user.folder)
    for folder in ("docs", "examples"):
        shutil.copytree(ROOT / folder, user.folder / folder)
    steps = [block for block in blocks(page) if block.runs or block.file]
    if any(SERVE.search(block.text) for block in steps):
        port = free_port()
    else:
        port = user.serve().url.rpartition(":")[2]
    # The trap ends what the page left in the background.
    script = ["set -e -o pipefail", "trap 'kill $(jobs -p) 2>/dev/null || true; wait' EXIT"]
    script += [as_shell(block, port) for block in steps]
    env = {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}", "no_proxy": "127.0.0.1"}
    output = user.folder / "output.log"
    with output.open("w") as log:
        streams = {"stdout": log, "stderr": STDOUT}
        shell = user.start(
            "-c", "\n".join(script), command=["bash"], env=env, process_group=0, **streams
        )
    try:
        assert shell.wait(100) == 0, output.read_text()
    finally:
        if shell.poll() is None:
            with suppress(ProcessLookupError):
                os.killpg(shell.pid, signal.SIGKILL)
