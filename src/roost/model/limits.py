"""The limits that both ends of a connection know. docs/reference/limits.md lists them."""

KB = 1024
MB = 1024 * KB
GB = 1024 * MB

# A pickled argument or result, which is streamed.
MAX_VALUE_BYTES = 16 * GB
# So many of a call's arguments are values of their own. Further large ones share one pickle.
MAX_PARTS = 32
# The references among one call's arguments.
MAX_REFS = 10_000
# What a process holds whole: JSON, the body of an HTTP call, and what components pass.
MAX_PAYLOAD_BYTES = 256 * MB
# Pickling adds a few bytes to a value, and a 256 MB `bytes` object should still pass.
MAX_PICKLE_BYTES = MAX_PAYLOAD_BYTES + KB

# Arguments ride in one datagram to the worker; larger ones go through the blob store.
INLINE_ARGUMENT_BYTES = 32 * KB
INLINE_RESULT_BYTES = MB

MAX_SECRET_BYTES = 16 * KB
MAX_ERROR_CHARS = 64 * KB
# Of the view of a failed call's arguments.
MAX_VIEW_CHARS = 8000
MAX_LOG_BYTES = MB
MAX_CALLS_PER_REQUEST = 1024
MAX_FUNCTIONS_PER_APP = 1000
# The modules that are imported ahead for a function that is sent by value. Its calls import others.
MAX_IMPORTS, MAX_IMPORT_CHARS = 64, 200
# The JSON Schemas of one version's functions, which the controller keeps in memory.
MAX_SCHEMAS_BYTES = 256 * KB
MAX_NESTING_DEPTH = 32
# Of classes and recursive types within one another, in a checked argument.
MAX_ARGUMENT_DEPTH = 100
# A fused callee numbers its calls from a block of ids that the controller has set aside.
LEASED_IDS = 2**14
# How long a retiring worker has for its teardown, its threads and its exit handlers.
RETIRE_GRACE_S = 10


def over_limit(what: str, size_bytes: int, limit_bytes: int = MAX_PAYLOAD_BYTES) -> str:
    rounded = f"{limit_bytes // GB} GB" if limit_bytes > GB else f"{limit_bytes // MB} MB"
    return f"{what} {size_bytes:,} bytes, over the limit of {limit_bytes:,} ({rounded})"
