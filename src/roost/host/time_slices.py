"""Sets how long a thread may keep a CPU at a time. That leaves its share of the CPU as it is.

From Linux 6.12 on, a thread that wakes can preempt one whose slice is longer than its own.
Earlier kernels ignore the setting. It needs no privilege; see sched_setattr(2).
"""

import ctypes
import os
import platform
import struct

from roost.host import libc

_SCHED_SETATTR = {"x86_64": 314, "aarch64": 274, "riscv64": 274, "ppc64le": 355, "s390x": 345}
# Its size, policy, flags, nice, priority, runtime, deadline and period.
_SCHED_ATTR = struct.Struct("IIQiIQQQ")
_SCHED_FLAG_KEEP_POLICY = 8


def set_time_slice(thread_id: int, slice_ns: int) -> None:
    """Set a thread's time slice, or with 0 restore the kernel's default. Raises OSError."""
    if (number := _SCHED_SETATTR.get(platform.machine())) is None:
        return
    nice = os.getpriority(os.PRIO_PROCESS, thread_id)
    attr = _SCHED_ATTR.pack(_SCHED_ATTR.size, 0, _SCHED_FLAG_KEEP_POLICY, nice, 0, slice_ns, 0, 0)
    libc.call("syscall", ctypes.c_long(number), ctypes.c_long(thread_id), attr, ctypes.c_long(0))
