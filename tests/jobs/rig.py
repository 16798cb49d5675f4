"""An app whose every effect is a line in a file, and a client of it in a process of its own."""

import json
import textwrap
from collections import Counter

APP = """
    import os, time
    import roost

    FOLDER = {folder!r}

    def effect(tag, text):
        with open(f"{{FOLDER}}/{{tag}}.effects", "a") as file:
            file.write(f"{{text}}\\n")

    @roost.function
    def work(number, tag, every=0, gated=False):
        \"\"\"Fails for each `every`th number until the tag is mended.\"\"\"
        while gated and not os.path.exists(f"{{FOLDER}}/{{tag}}.open"):
            # Hundreds of workers wait here, and quicker polls would take a whole core.
            time.sleep(0.2)
        if every and number % every == 5 and not os.path.exists(f"{{FOLDER}}/{{tag}}.mended"):
            raise ValueError(number)
        effect(tag, number)
        return number * {factor}

    @roost.function
    def note(value, tag):
        effect(tag, "x")
        return os.urandom(8).hex()

    @roost.function(retries=1, retry_backoff_s=0)
    def whoami(_=None):
        if roost.current_call().attempt == 1:
            raise ValueError
        return roost.current_call()._asdict()

    @roost.function(concurrency=4)
    async def whoami_async(_):
        import asyncio
        await asyncio.sleep(0.01)
        return roost.current_call()._asdict()

    @roost.function
    def fan_out(count, tag):
        return list(work.spawn_map(range(count), kwargs={{"tag": tag}}).results())

    def main(tag, gated: bool = False):
        print(work.spawn_map(range(5), kwargs={{"tag": tag, "gated": gated}}).id, flush=True)
"""

PRELUDE = """
import json, os, sys, time
import roost
work, note = (roost.Function.lookup(f"app.{name}") for name in ("work", "note"))
def show(value): print(json.dumps(value), flush=True)
"""


def source(user, factor=2):
    return APP.format(folder=str(user.folder), factor=factor)


def script(code):
    return PRELUDE + textwrap.dedent(code)


def client(user, code, **options):
    """What the code showed last."""
    return json.loads(user.python(script(code), **options).stdout.splitlines()[-1])


def effects(user, tag):
    file = user.folder / f"{tag}.effects"
    return Counter(file.read_text().split() if file.exists() else ())


def once_each(count):
    return Counter(map(str, range(count)))


def latest_job(server):
    return next(iter(server.get("/v1/jobs?limit=1")["jobs"]), None)
