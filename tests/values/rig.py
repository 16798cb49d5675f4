"""An app that takes and gives large values, and clients of it in processes of their own."""

import textwrap
from typing import NamedTuple

APP = """
    import asyncio, os, time
    import numpy as np
    import roost

    KEPT = []

    @roost.function
    def same(*args, **kwargs):
        return args, kwargs

    @roost.function
    def lookup(index, table):
        return float(table[index])

    @roost.function(keep_payloads=False)
    def unkept(index, table):
        return float(table[index])

    @roost.function
    def scribble(index, table):
        before = float(table.sum())
        table[:] = -1
        return before

    @roost.function
    def is_inside(inner, outer):
        return inner is outer or inner is outer[0]

    @roost.function
    def file_behind(value):
        \"\"\"The name of the file that an array's memory is mapped from, if there is one.\"\"\"
        address = np.asarray(value).ctypes.data
        for line in open("/proc/self/maps"):
            span, *_, name = line.split()
            start, end = (int(each, 16) for each in span.split("-"))
            if start <= address < end:
                return os.path.basename(name) if name.startswith("/") else None

    @roost.function(max_workers=1)
    def keep(value):
        KEPT.append(value)
        return len(os.listdir("/proc/self/fd"))

    @roost.function
    def picky(index, table, mended):
        if index % 2 and not os.path.exists(mended):
            raise ValueError(index)
        return float(table[index])

    @roost.function
    def make(value, count=500_000):
        return np.full(count, value, dtype=float)

    @roost.function
    def double(array):
        return array * 2

    @roost.function
    def total(*arrays):
        flat = arrays[0] if isinstance(arrays[0], list) else arrays
        return float(sum(np.sum(each) for each in flat))

    @roost.function
    def gated(gate, value, count=500_000):
        while not os.path.exists(gate):
            time.sleep(0.02)
        if isinstance(value, Exception):
            raise value
        return make(value, count)

    @roost.function(keep_payloads=False)
    def make_unkept(value):
        return make(value)

    @roost.function
    def gated_total(gate, array):
        open(f"{gate}.begun", "w").close()
        gated(gate, 0, 1)
        if os.path.exists(f"{gate}.fail"):
            raise ValueError("not yet")
        return float(array.sum())

    @roost.function
    def use_a_put(value):
        return total.remote(roost.put(make(value, 4_000_000)))

    @roost.function
    def total_after(gate):
        gated(gate, 0, 1)
        return total.remote(5)

    @roost.function
    def put_inside(value):
        return {"ref": roost.put(make(value))}

    @roost.function
    def get_inside(nested):
        return float(nested["deep"]["ref"].get()[0])

    @roost.function
    async def leave_a_task():
        async def wipe_at_the_end():
            try:
                await asyncio.sleep(100)
            finally:
                ones[:] = 0

        ones, task = np.ones(500_000), asyncio.create_task(wipe_at_the_end())
        await asyncio.sleep(0)
        return ones
"""

PRELUDE = """
import asyncio, itertools, os, pickle, time
import numpy as np
import roost

class App:
    def __getattr__(self, name):
        return roost.Function.lookup(f"app.{name}")

app = App()
BLOBS = os.path.join(os.environ["ROOST_HOME"], "blobs")

def blobs():
    \"\"\"Each blob's name with its inode, which changes if it is stored again.\"\"\"
    return {each.name: each.inode() for each in os.scandir(BLOBS) if each.is_file()}

def raised(function, *args):
    try:
        function(*args)
    except Exception as error:
        return error
    raise AssertionError("it raised nothing")

table = np.random.default_rng().random(500_000)
"""


class Rig(NamedTuple):
    user: object
    server: object

    def run(self, code, **options):
        """Run a client, which makes the assertions itself."""
        return self.user.python(PRELUDE + textwrap.dedent(code), **options).stdout
