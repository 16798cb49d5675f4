"""The messages between an invoker and its zygotes and workers.

Towards a zygote they are marshalled dicts. Everything that comes back is a fixed struct or JSON,
because it comes from a process that has run users' code.

A worker takes calls from its *inbox*, one datagram each. The invoker holds the inbox's reading end
too, so it can take back any call that the worker has not begun. Results return on a stream.
"""

import struct

PICKLE, JSON, BYTES, PLAIN = range(4)
# Added to the result's encoding: the call has a reader, and sends it a stream.
STREAMED = 128
# In place of an encoding: stop this call. Only a worker that streams, or that runs several calls at
# once, is sent that.
CANCEL = 255
# Likewise: serve a line, whose descriptor is in the next datagram.
SERVE = 254
# Likewise: a piece from the call's reader follows, whose kind is in the next encoding's place.
FEED = 253
# Likewise: the messages of a batch's calls follow as frames, or are in the file that comes with it.
BATCH = 252

# Zygote to invoker: (event, worker, number, CPU seconds). The number is the zygote's resident
# bytes for LOADED, the pid for FORKED, the errno for FORK_FAILED and the wait status for EXITED.
ZYGOTE_EVENT = struct.Struct("<Bqqd")
LOADED, LOAD_FAILED, FORKED, FORK_FAILED, EXITED = range(5)

# The descriptors sent with a request to fork: inbox, results, stdout, stderr, board, and the socket
# on which it is offered lines to other workers.
WORKER_DESCRIPTORS = 6
MAX_DATAGRAM_BYTES = 128 * 1024
# Of one in an inbox.
MAX_MESSAGE_BYTES = MAX_DATAGRAM_BYTES // 2

# Invoker to worker: (call, the arguments' encoding, the result's encoding, the number of files, the
# timeout or 0, the attempt, the index in its job or -1, the job's id padded with zeros, the threads
# that it is granted). The files' paths follow, each ended by a zero, and then the arguments. Where
# those are empty, they are in the first file. The other files are their first parts, and a further
# one has the same path with its own digest at the end. A result asked for as BYTES is sent as JSON
# unless the function returned bytes.
CALL = struct.Struct("<qBBHdiq64sH")
# The last four of a first attempt outside any job, on one thread.
FIRST_ALONE = (1, -1, b"", 1)

# Worker to invoker: (call, event, flags, the value's encoding, a Reading, then the lengths of the
# value and of the note that follow). The note is a JSON view of a pickled result, or the failure.
RESULT = struct.Struct("<qBBB" + "ddddqqqB" + "II")
# For OUTPUT the value is what the call printed, and the encoding's place names the stream.
# BEGUN is for a call that came by a line: the value is its arguments, and the note the request's
# number and options. PARTED says that the worker is back at its inbox.
# SPOILED says in its note what a call did that cannot be undone, and that the worker retires. If it
# names the call, that call's result is still to come.
# For PIECE the value is a piece of the call's stream, and the flags' place has its kind.
READY, NOT_READY, SUCCEEDED, FAILED, CANCELLED, OUTPUT, BEGUN, PARTED, SPOILED, PIECE = range(10)

# The call's output is still in the pipes. The worker waits for one byte before it goes on, so that
# the next call's output cannot mix with it.
OUTPUT_PENDING = 1
# The value is in the spool file that `spool_name` gives.
SPOOLED = 2
# The worker retires after this result.
LAST = 4
# Other calls ran meanwhile.
SHARED = 8
# The worker waits to hear whether the invoker lets the result stand.
UNCONFIRMED = 16
# Its use of CPU is that of the several threads that it was granted.
WIDE = 32
ACKNOWLEDGED, OVERRULED = b".", b"!"


def spool_name(worker: int, call: int) -> str:
    return f"{worker:x}-{call:x}"
