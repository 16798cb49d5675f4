"""The system calls by which native code names a path or reaches another machine."""

from __future__ import annotations

from enum import Enum, auto
from typing import NamedTuple

# By machine: its AUDIT_ARCH, the number of `seccomp`, and the size of its `struct stat`.
MACHINES = {"x86_64": (0xC000003E, 317, 144), "aarch64": (0xC00000B7, 277, 128)}
# No filter can see what `io_uring_setup` and `openat2` lead to. Libraries do without them, as on
# an older kernel. Their numbers are the same on both machines.
OPAQUE = (425, 437)


class Use(Enum):
    OPEN = auto()
    LOOK = auto()
    ATTRIBUTES = auto()
    CREATE = auto()
    CHANGE = auto()
    WATCH = auto()
    LOCK = auto()
    ENTER = auto()
    GETCWD = auto()
    RUN = auto()
    CONNECT = auto()


class Syscall(NamedTuple):
    # In the order of `MACHINES`.
    numbers: tuple[int, int | None]
    use: Use
    # A letter for each argument: d is a folder's descriptor, p a path, l a path whose last link is
    # not followed, and x other text; o is flags of `open`, f flags of AT_*, and m a new file's
    # mode; t is two times; h is a file's descriptor, and k a kind of lock; s is a socket, b a
    # buffer, and n its length.
    arguments: str


SYSCALLS = {
    "open": Syscall((2, None), Use.OPEN, "pom"),
    "openat": Syscall((257, 56), Use.OPEN, "dpom"),
    "creat": Syscall((85, None), Use.OPEN, "pm"),
    "stat": Syscall((4, None), Use.LOOK, "pb"),
    "lstat": Syscall((6, None), Use.LOOK, "lb"),
    "newfstatat": Syscall((262, 79), Use.LOOK, "dpbf"),
    "statx": Syscall((332, 291), Use.LOOK, "dpf-b"),
    "statfs": Syscall((137, 43), Use.LOOK, "pb"),
    "access": Syscall((21, None), Use.LOOK, "p"),
    "faccessat": Syscall((269, 48), Use.LOOK, "dp"),
    "faccessat2": Syscall((439, 439), Use.LOOK, "dp-f"),
    "readlink": Syscall((89, None), Use.LOOK, "lbn"),
    "readlinkat": Syscall((267, 78), Use.LOOK, "dlbn"),
    "getxattr": Syscall((191, 8), Use.ATTRIBUTES, "p"),
    "lgetxattr": Syscall((192, 9), Use.ATTRIBUTES, "l"),
    "listxattr": Syscall((194, 11), Use.ATTRIBUTES, "p"),
    "llistxattr": Syscall((195, 12), Use.ATTRIBUTES, "l"),
    "mkdir": Syscall((83, None), Use.CREATE, "lm"),
    "mkdirat": Syscall((258, 34), Use.CREATE, "dlm"),
    "mknod": Syscall((133, None), Use.CREATE, "lm"),
    "mknodat": Syscall((259, 33), Use.CREATE, "dlm"),
    "symlink": Syscall((88, None), Use.CREATE, "xl"),
    "symlinkat": Syscall((266, 36), Use.CREATE, "xdl"),
    "link": Syscall((86, None), Use.CHANGE, "ll"),
    "linkat": Syscall((265, 37), Use.CHANGE, "dldl"),
    "rename": Syscall((82, None), Use.CHANGE, "ll"),
    "renameat": Syscall((264, 38), Use.CHANGE, "dldl"),
    "renameat2": Syscall((316, 276), Use.CHANGE, "dldlf"),
    "unlink": Syscall((87, None), Use.CHANGE, "l"),
    "unlinkat": Syscall((263, 35), Use.CHANGE, "dl"),
    "rmdir": Syscall((84, None), Use.CHANGE, "l"),
    "truncate": Syscall((76, 45), Use.CHANGE, "p"),
    "chmod": Syscall((90, None), Use.CHANGE, "p"),
    "fchmodat": Syscall((268, 53), Use.CHANGE, "dp"),
    "fchmodat2": Syscall((452, 452), Use.CHANGE, "dp-f"),
    "chown": Syscall((92, None), Use.CHANGE, "p"),
    "lchown": Syscall((94, None), Use.CHANGE, "l"),
    "fchownat": Syscall((260, 54), Use.CHANGE, "dp--f"),
    "utime": Syscall((132, None), Use.CHANGE, "pt"),
    "utimes": Syscall((235, None), Use.CHANGE, "pt"),
    "futimesat": Syscall((261, None), Use.CHANGE, "dpt"),
    "utimensat": Syscall((280, 88), Use.CHANGE, "dptf"),
    "setxattr": Syscall((188, 5), Use.ATTRIBUTES, "p"),
    "lsetxattr": Syscall((189, 6), Use.ATTRIBUTES, "l"),
    "removexattr": Syscall((197, 14), Use.ATTRIBUTES, "p"),
    "lremovexattr": Syscall((198, 15), Use.ATTRIBUTES, "l"),
    "inotify_add_watch": Syscall((254, 27), Use.WATCH, "-p"),
    "flock": Syscall((73, 32), Use.LOCK, "hk"),
    "chdir": Syscall((80, 49), Use.ENTER, "p"),
    "getcwd": Syscall((79, 17), Use.GETCWD, "bn"),
    "execve": Syscall((59, 221), Use.RUN, "p"),
    "execveat": Syscall((322, 281), Use.RUN, "dp--f"),
    "connect": Syscall((42, 203), Use.CONNECT, "sbn"),
}
# What a profile needs to see.
PROFILED = (Use.OPEN, Use.RUN, Use.CONNECT)
