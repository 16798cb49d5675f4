"""Network namespaces that stand for machines, joined by a bridge in the test's own namespace."""

import os
import subprocess
from contextlib import ExitStack

from daemons import program
from harness import wait_for


def ip(*words, prefix=()):
    subprocess.run([*prefix, program("ip"), *map(str, words)], check=True)


class Host:
    def __init__(self, number, holder):
        self.address = f"10.99.0.{number}"
        self.prefix = [program("nsenter"), f"--net=/proc/{holder.pid}/ns/net"]
        self._cable = f"cable{number}"
        ip("link", "add", self._cable, "type", "veth", "peer", "eth0", "netns", holder.pid)
        ip("address", "add", f"{self.address}/24", "dev", "eth0", prefix=self.prefix)
        for device in ("lo", "eth0"):
            ip("link", "set", device, "up", prefix=self.prefix)
        ip("link", "set", self._cable, "up")
        self.plug_in()

    def cut_off(self):
        """Its packets vanish, and neither end is told."""
        ip("link", "set", self._cable, "nomaster")

    def plug_in(self):
        ip("link", "set", self._cable, "master", "switch")


class Switch(ExitStack):
    def __enter__(self):
        ip("link", "add", "switch", "type", "bridge")
        ip("address", "add", "10.99.0.1/24", "dev", "switch")
        ip("link", "set", "switch", "up")
        self._hosts = 1
        return self

    def host(self):
        # It ends when its input closes, also if the test is killed.
        holder = subprocess.Popen([program("unshare"), "--net", "cat"], stdin=subprocess.PIPE)
        self.enter_context(holder)
        own = os.readlink("/proc/thread-self/ns/net")
        wait_for(lambda: os.readlink(f"/proc/{holder.pid}/ns/net") != own)
        self._hosts += 1
        return Host(self._hosts, holder)
