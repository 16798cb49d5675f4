"""Building Roost and installing it away from its checkout, on any Python."""

import ast
import os
import shutil
import subprocess
import sys

import pytest

from docs.manual import ROOT

OLDEST, NEWEST = "3.11", "3.14"
UV = [sys.executable, "-m", "uv", "--quiet"]
UV_FOR_PIP = {
    "index-url": "UV_INDEX_URL",
    "extra-index-url": "UV_EXTRA_INDEX_URL",
    "find-links": "UV_FIND_LINKS",
    "cert": "SSL_CERT_FILE",
}


def _uv_settings():
    """uv does not read pip's settings, which are the ones that `make` has installed with."""
    listing = subprocess.run(
        [sys.executable, "-m", "pip", "config", "list"], capture_output=True, text=True
    ).stdout
    env = {"UV_INDEX_STRATEGY": "unsafe-best-match"}
    # Those from the environment come last, and so win.
    for line in sorted(listing.splitlines(), key=lambda line: line.startswith(":env:")):
        key, _, value = line.partition("=")
        if name := UV_FOR_PIP.get(key.rpartition(".")[2]):
            text = ast.literal_eval(value)
            env[name] = ("," if name == "UV_FIND_LINKS" else " ").join(text.split())
    return {name: value for name, value in env.items() if name not in os.environ}


class Installer:
    def __init__(self, user):
        self._user = user
        self._settings = _uv_settings()
        # A copy of what a build reads, so that a checkout without .git will do.
        self.source = user.folder / "source"
        skipped = shutil.ignore_patterns("__pycache__")
        shutil.copytree(ROOT / "src", self.source / "src", ignore=skipped)
        for name in ("pyproject.toml", "README.md", "LICENSE", ".gitignore"):
            shutil.copy(ROOT / name, self.source)
        self._uv("build", self.source, "--out-dir", "dist", "--python", sys.executable)
        (self.wheel,) = (user.folder / "dist").glob("*.whl")

    def conda_python(self, version):
        """conda-forge's build, which lacks some system calls that others have."""
        if not shutil.which("micromamba"):
            (pytest.fail if os.environ.get("REQUIRE_DAEMONS") else pytest.skip)("needs micromamba")
        prefix = self._user.folder / f"python-{version}"
        if not prefix.exists():
            words = ("create", "--yes", "--channel", "conda-forge", f"python={version}")
            self._user.roost(*words, "--prefix", prefix, command=["micromamba"])
        return prefix / "bin" / "python"

    def from_wheel(self, version, resolution):
        """A venv with the `highest` or the `lowest-direct` dependencies that have wheels."""
        venv = self._user.folder / f"venv-{version}-{resolution}"
        if not venv.exists():
            # Named like this, Roost's dependencies count as direct ones.
            direct = ("-r", self.source / "pyproject.toml", "--extra", "cluster")
            choice = ("--resolution", resolution, "--only-binary", ":all:")
            self.install(venv, self.conda_python(version), self.wheel, *direct, *choice)
        return venv

    def install(self, venv, python, *words):
        self._uv("venv", venv, "--python", python)
        self._uv("pip", "install", "--python", venv, *words)

    def _uv(self, *words):
        self._user.roost(*words, command=UV, env=self._settings)
