"""Apps' Python environments: built with uv, named by what they were built from, and kept."""

import fcntl
import hashlib
import importlib.util
import json
import os
import re
import shutil
import sys
import tempfile
import time
from collections.abc import Callable, Collection, Mapping
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import IO

import roost
from roost.host.locks import try_lock
from roost.host.packages.indexes import (
    build_config,
    build_settings,
    index_settings,
    is_index_variable,
    own_indexes,
    user_settings,
)
from roost.host.packages.uv import URL_PASSWORD, python_request, run_uv
from roost.model.apps import Requirements
from roost.wire.code.rules import LIBRARIES_FOLDER
from roost.worker.starting.installing import STALE_LOCK, uv_check_arguments, uv_install_arguments

# Part of every name, so that a change in how environments are built rebuilds them.
FORMAT = 1
FAILURE = "its requirements could not be installed"
# One that no version needs is kept this long, for a `roost run` against another server.
UNUSED_KEPT_S = 7 * 86400
# All that an environment sees of Roost, so that the app may pin any version of anything.
INJECTED = ("__init__.py", "py.typed", "joblib.py", "model", "wire", "sdk", "components", "worker")

_COMPLETE = "roost-complete"


def environment_name(requirements: Requirements) -> str:
    parts = (
        FORMAT,
        os.path.realpath(sys.executable),
        sorted(requirements.lines),
        sorted(requirements.constraints),
        requirements.python,
        requirements.local_digest,
        # Another index may have another package under the same name. A new password does not.
        () if requirements.locked else _without_passwords(requirements),
    )
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()[:16]


def _without_passwords(requirements: Requirements) -> list[str]:
    settings = [f"{name}={value}" for name, value in sorted(requirements.index.items())]
    # A command and a server share a home, but may each fill in another index.
    settings += own_indexes(os.environ)
    kept = [each for each in settings if not re.match(r"UV_INDEX_\w+_(USERNAME|PASSWORD)=", each)]
    return [URL_PASSWORD.sub("", each) for each in (*kept, requirements.uv_config or "")]


def library_files() -> dict[str, Path]:
    """What `INJECTED` names, and the libraries that this needs, by their place in the package."""
    files = {name: Path(roost.__file__).parent / name for name in INJECTED}
    found = importlib.util.find_spec("cloudpickle")
    assert found is not None and found.origin is not None
    return {**files, f"{LIBRARIES_FOLDER}/cloudpickle": Path(found.origin).parent}


def activated(environment: Path, variables: Mapping[str, str]) -> dict[str, str]:
    kept = {k: v for k, v in variables.items() if k not in ("PYTHONPATH", "PYTHONHOME")}
    path = f"{environment / 'bin'}:{variables.get('PATH', os.defpath)}"
    return kept | {"PATH": path, "VIRTUAL_ENV": str(environment)}


class Environments:
    """A home's Python environments. Every method blocks, and is safe in any thread or process."""

    def __init__(self, root: Path) -> None:
        self._root = root

    def is_built(self, requirements: Requirements) -> bool:
        folder = self._root / environment_name(requirements)
        return (folder / _COMPLETE).exists() and (folder / "bin" / "python").exists()

    def provide(
        self, requirements: Requirements, unpacked: Callable[[], Path]
    ) -> tuple[Path, bool]:
        """The environment's folder, and whether it had to be built. Raises LoadFailed.

        `unpacked` gives a copy of the app, in which a build may write.
        """
        folder = self._root / environment_name(requirements)
        with open_lock(folder) as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            built = not self.is_built(requirements)
            if built:
                shutil.rmtree(folder, ignore_errors=True)
                try:
                    self._build(folder, requirements, unpacked())
                except BaseException:
                    shutil.rmtree(folder, ignore_errors=True)
                    raise
            _inject(folder)
            (folder / _COMPLETE).touch()
        return folder, built

    def collect(self, needed: Collection[Requirements]) -> None:
        names = set(map(environment_name, needed))
        for lock in self._root.glob("*.lock"):
            folder = lock.with_suffix("")
            if folder.name not in names and folder.exists():
                delete_if_unused(folder / _COMPLETE, partial(shutil.rmtree, ignore_errors=True))

    def _build(self, folder: Path, requirements: Requirements, app_root: Path) -> None:
        env = {name: value for name, value in os.environ.items() if not is_index_variable(name)}
        own_file = user_settings(os.environ)
        env |= build_settings(index_settings(os.environ, self._root), own_file, requirements)
        if not os.path.exists(env.get("SSL_CERT_FILE", "/")):
            del env["SSL_CERT_FILE"]
        words = ["venv", "--no-project", python_request(requirements.python), str(folder)]
        run_uv(words, env, self._root, FAILURE)
        has_packages = any(not each.startswith("-") or "://" in each for each in requirements.lines)
        if requirements.locked or has_packages:
            job = {**asdict(requirements), "uv_config": build_config(own_file, requirements)}
            (cwd := app_root / requirements.folder).mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(prefix="roost-") as scratch:
                python = f"--python={folder / 'bin' / 'python'}"
                run_uv([*uv_install_arguments(job, env, cwd, scratch), python], env, cwd, FAILURE)
                if words := uv_check_arguments(job):
                    run_uv([*words, python], env, cwd, f"{FAILURE}, since {STALE_LOCK}")


def open_lock(folder: Path) -> IO[str]:
    """Open the file that is locked while an environment is built or deleted."""
    folder.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    return folder.with_suffix(".lock").open("a")


def delete_if_unused(marker: Path, delete: Callable[[Path], None]) -> None:
    """Delete an environment whose build never ended, or whose marker file is long untouched."""
    with open_lock(marker.parent) as lock:
        if try_lock(lock) and (
            not marker.exists() or time.time() - marker.stat().st_mtime > UNUSED_KEPT_S
        ):
            marker.unlink(missing_ok=True)
            delete(marker.parent)


def _inject(folder: Path) -> None:
    """Put Roost's library in an environment as links, so that an upgrade needs no rebuild."""
    for packages in folder.glob("lib/python3*/site-packages"):
        for name, own in library_files().items():
            (link := packages / "roost" / name).parent.mkdir(parents=True, exist_ok=True)
            if not link.is_symlink() or link.readlink() != own:
                link.unlink(missing_ok=True)
                link.symlink_to(own)
