"""Runs shell commands, some of which share its standard streams."""

import os
import subprocess

INPUTS = ["sort names.txt", "echo no such table >&2; exit 3", "yes | head -n 2; cat; umask"]
FILES = {"names.txt": "cy\nal\nbo\n"}


def run(command):
    print("$", command, flush=True)
    status = os.system(f"({command}) | tee -a history.txt")
    done = subprocess.run(command, shell=True, capture_output=True, text=True, check=True)
    return status, done
