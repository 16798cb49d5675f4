"""Runs three packages' own tests plainly, then with each file as a call on reused workers.

    PYTHONPATH=tests .venv/bin/python -m ordinary.packages /tmp/packages [NAME...]

It downloads their source distributions into that folder with pip's settings, and needs root to run
their tests in a network namespace with only loopback. It exits with 1 if any test ends differently.
"""

import argparse
import json
import subprocess
import sys
import tarfile
import tempfile
from collections import Counter
from pathlib import Path
from typing import NamedTuple
from xml.etree import ElementTree

from daemons import own_network
from harness import User

ROOT = Path(__file__).parents[2]
# Under a later one, plumbum's conftest.py raises a deprecation warning as an error.
PYTEST = "pytest<9"
# The tags of a JUnit report, by the outcome that they stand for.
TAGS = {"errors": "error", "failed": "failure", "skipped": "skipped"}


class Package(NamedTuple):
    version: str
    tests: str
    needs: list[str]
    # Patterns for the names of files whose tests log in somewhere or use sudo.
    left_out: tuple[str, ...] = ()


PACKAGES = {
    "opt_einsum": Package("3.4.0", "opt_einsum/tests", ["numpy"]),
    "aiofiles": Package("25.1.0", "tests", ["pytest-asyncio"]),
    "plumbum": Package(
        "2.0.2",
        "tests",
        ["paramiko", "psutil", "pytest-asyncio", "pytest-cov", "pytest-mock", "pytest-timeout"],
        ("*_remote.py", "test_putty.py", "test_ssh_*", "test_sudo.py", "test_utils.py"),
    ),
}

APP = """
    import json, os, pathlib, pytest, roost

    @roost.function
    def run_file(path, report):
        pytest.main([path, f"--junitxml={report}"])
        return os.getpid()

    def main(folder: pathlib.Path, *paths):
        reports = [folder / f"roost-{n}.xml" for n in range(len(paths))]
        # One at a time, as in the plain run: tests of one package may share files.
        pids = run_file.map(paths, reports, max_concurrency=1, return_exceptions=True)
        (folder / "workers.json").write_text(json.dumps(list(pids), default=repr))
"""


def install(folder, names):
    """The `bin` folder of an environment with Roost, and with each package's source."""
    programs = folder / "venv/bin"
    if not programs.exists():
        subprocess.run([sys.executable, "-m", "venv", programs.parent], check=True)
        subprocess.run([programs / "pip", "install", "-q", PYTEST, "-e", ROOT], check=True)
    for name in names:
        version, _, needs, _ = PACKAGES[name]
        source = folder / f"{name}-{version}"
        if not source.exists():
            download = ["download", "-q", "--no-deps", "--no-binary", name, f"{name}=={version}"]
            subprocess.run([programs / "pip", *download], cwd=folder, check=True)
            with tarfile.open(f"{source}.tar.gz") as archive:
                archive.extractall(folder, filter="data")
            subprocess.run([programs / "pip", "install", "-q", *needs, "-e", source], check=True)
    return programs


def outcomes(reports):
    found = {}
    for report in reports:
        for case in ElementTree.parse(report).iter("testcase"):
            ended = (outcome for outcome, tag in TAGS.items() if case.find(tag) is not None)
            found[f"{case.get('classname')}::{case.get('name')}"] = next(ended, "passed")
    return found


def compare(name, folder, programs):
    """Print both runs' counts and every difference, and return whether there was none."""
    version, tests, _, left_out = PACKAGES[name]
    source = folder / f"{name}-{version}"
    paths = sorted((source / tests).rglob("test_*.py"))
    files = [str(path.relative_to(source)) for path in paths if not any(map(path.match, left_out))]
    user = User(Path(tempfile.mkdtemp(prefix=f"run-{name}-", dir=folder)))
    env = user.env | {"PATH": f"{programs}:{user.env['PATH']}"}
    env.pop("PYTHONPATH", None)

    def execute(program, *args):
        with open(user.folder / f"{program}.log", "w") as log:
            streams = {"input": b"", "stdout": log, "stderr": log}
            # A session of its own, since tests may signal their whole process group.
            subprocess.run(
                [programs / program, *args], cwd=source, env=env, start_new_session=True, **streams
            )

    execute("pytest", *files, f"--junitxml={user.folder}/plain.xml")
    execute("roost", "run", user.write("app.py", APP), user.folder, *files)
    plain = outcomes([user.folder / "plain.xml"])
    through = outcomes(user.folder.glob("roost-*.xml"))
    pids = json.loads((user.folder / "workers.json").read_text())

    workers = {pid for pid in pids if isinstance(pid, int)}
    print(f"{name} {version}: {len(files)} files on {len(workers)} workers; logs in {user.folder}")
    for way, found in (("plain", plain), ("Roost", through)):
        counts = Counter(found.values())
        print(f"  {way}:", ", ".join(f"{counts[each]} {each}" for each in ("passed", *TAGS)))
    differences = [
        *(f"{file}: {pid}" for file, pid in zip(files, pids, strict=True) if pid not in workers),
        *(
            f"{test}: {plain.get(test, 'absent')} plainly, {through.get(test, 'absent')} in Roost"
            for test in sorted(plain | through)
            if plain.get(test) != through.get(test)
        ),
    ]
    for difference in differences:
        print(f"  {difference}")
    return not differences


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("folder", type=lambda text: Path(text).resolve())
    parser.add_argument("names", nargs="*", default=list(PACKAGES))
    options = parser.parse_args()
    if unknown := set(options.names) - set(PACKAGES):
        parser.error(f"no package {', '.join(sorted(unknown))}; there are {', '.join(PACKAGES)}")
    options.folder.mkdir(parents=True, exist_ok=True)
    programs = install(options.folder, options.names)
    with own_network():
        alike = [compare(name, options.folder, programs) for name in options.names]
    sys.exit(not all(alike))


if __name__ == "__main__":
    main()
