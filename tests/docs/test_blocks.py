"""The manual's examples work. A fence's info string says how its block is checked:

    python file=app.py   is written to that file; so is a block of any other language
    python run, sh run   is run, and must succeed
    sh fails             is run, and its last command must fail
    python cell          is run with the page's other cells, in one IPython
    text output          its lines must be among what the page's blocks print
    python               must compile, and name only what `roost` has, with keywords that it takes
    sh                   its `roost` and `make` lines must name commands and flags that exist
    json, toml, yaml     must parse
    nginx                is run by the tests in tests/proxy
    text                 is output or a diagram, and is not checked

A page's blocks are written and run from top to bottom in one shell, so variables carry over. The
shell is in a folder of its own, with a clone's README.md, docs/ and examples/. A server is running,
unless the page has a `roost serve` of its own, which then goes to the background as if it had a
second terminal. So do `roost node` and `nats-server`. Free ports stand in for the default ones.
"""

import json
import os
import re
import shlex
import shutil
import signal
import sys
import tomllib
from contextlib import suppress
from pathlib import Path
from subprocess import STDOUT

import pytest
import yaml

from daemons import free_port, program
from docs.manual import EXAMPLES_PAGES, PAGES, README, ROOT, blocks, code_spans, name
from docs.reading import python_faults, shell_faults

CHECKS = {"python": python_faults, "sh": shell_faults}
PARSERS = {"json": json.loads, "toml": tomllib.loads, "yaml": yaml.safe_load, "text": str}
PARSERS |= {"nginx": str, "mermaid": str}
SERVE = re.compile(r"^(roost serve[^#\n]*)", re.MULTILINE)
AWAIT_SERVER = "until roost nodes >/dev/null 2>&1; do kill -0 $!; done "
NODE = re.compile(r"^(.*roost node --name (\w+).*)", re.MULTILINE)
AWAIT_NODE = r"until roost nodes | grep -E '^\2 .*ready' >/dev/null; do kill -0 $!; done"
NATS = re.compile(r"^(nats-server .*--port (\d+).*)", re.MULTILINE)
AWAIT_NATS = r"until (: </dev/tcp/127.0.0.1/\2) 2>/dev/null; do kill -0 $!; sleep 0.05; done"


@pytest.mark.parametrize("page", PAGES + EXAMPLES_PAGES, ids=name)
def test_examples_name_only_what_exists(page):
    faults = []
    for block in blocks(page):
        assert block.language in CHECKS | PARSERS, f"{block.place}: say the block's language"
        known = block.runs + block.is_output + bool(block.file)
        assert len(block.marks) == known, f"{block.place}: unknown mark"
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
        ("sh", "make PYTHON=python3 book", "no make target book"),
    ],
)
def test_a_wrong_example_is_noticed(language, example, fault):
    (found,) = CHECKS[language](example)
    assert fault in found


def as_shell(block, port, nats_port):
    text = block.text.replace("127.0.0.1:7667", f"127.0.0.1:{port}")
    text = re.sub(r"\b4222\b", str(nats_port), text)
    lines = [f"echo '--- {block.place}'"]
    if block.file:
        lines.append(f"mkdir -p {Path(block.file).parent}")
        lines.append(f"printf %s {shlex.quote(text)} > {block.file}")
    if "cell" in block.marks:
        lines.append(f"printf %s {shlex.quote(text)} >> cells.ipy")
    elif "fails" in block.marks:
        lines.append(f"if {text}then exit 1; fi")
    elif block.runs and block.language == "python":
        lines.append(f"python {block.file}" if block.file else f"python -c {shlex.quote(text)}")
    elif block.runs:
        text = SERVE.sub(rf"\1 --port {port} &\n{AWAIT_SERVER}", text)
        text = NODE.sub(rf"\1 &\n{AWAIT_NODE}", text)
        lines.append(NATS.sub(rf"\1 &\n{AWAIT_NATS}", text))
    return "\n".join(lines)


@pytest.mark.long
@pytest.mark.parametrize("page", [p for p in PAGES if any(b.runs for b in blocks(p))], ids=name)
def test_examples_run(user, page):
    shutil.copy(README, user.folder)
    for folder in ("docs", "examples"):
        shutil.copytree(ROOT / folder, user.folder / folder)
    steps = [block for block in blocks(page) if block.runs or block.file]
    folders = [Path(sys.executable).parent, os.environ["PATH"]]
    if any(NATS.search(block.text) for block in steps):
        folders.append(Path(program("nats-server")).parent)
    if any(SERVE.search(block.text) for block in steps):
        port = free_port()
    else:
        port = user.serve().url.rpartition(":")[2]
    nats_port = free_port()
    # The trap ends what the page left in the background, the latest first.
    stop = "for job in $(jobs -p | tac); do kill $job 2>/dev/null && wait $job || true; done"
    script = ["set -e -o pipefail", f"trap '{stop}' EXIT"]
    script += [as_shell(block, port, nats_port) for block in steps]
    if any("cell" in block.marks for block in steps):
        script.append("IPYTHONDIR=.ipython python -m IPython cells.ipy")
    env = {"PATH": ":".join(map(str, folders)), "no_proxy": "127.0.0.1"}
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
    printed = output.read_text()
    promised = [line for b in blocks(page) if b.is_output for line in b.text.splitlines()]
    assert [line for line in promised if line not in printed] == [], printed
