"""What an invoker and the first process of one of its containers agree on.

That process connects to CONTROL and is sent one message of descriptors: a file with its job as
JSON, then a worker's. It answers STARTED, with the names and descriptors of its counters, and
later EXITED with the job's exit code. Until then it obeys PAUSE and RESUME. When the invoker hangs
up, it ends everything.
"""

# Read-only, except the spool, WORK, and the environment while it is being built.
LIBRARY = "/roost/lib"
APP = "/roost/app"
ENVIRONMENT = "/roost/env"
LINK = "/roost/link"
SPOOL = "/roost/spool"
UV = "/roost/uv"
# A deployed function's working directory.
WORK = "/roost/work"

# In LINK. A client of the relay sends "HOST PORT\n" and is sent one byte once it is through.
CONTROL = "control"
RELAY = "relay"
# In SPOOL: the app's description, or why importing it failed.
REPORT = "report"

STARTED, EXITED = b"S", b"E"
PAUSE, RESUME = b"P", b"R"
IMPORT_FAILED_CODE = 3

# Any Python can run this, if only to say that it is too old.
BOOT = f"""\
import sys
if sys.version_info < (3, 11):
    sys.exit("its Python is %d.%d, and Roost needs 3.11 or later" % sys.version_info[:2])
sys.path[:] = [{LIBRARY!r}] + [each for each in sys.path if each]
from roost.worker.starting.container import main
main()
"""
