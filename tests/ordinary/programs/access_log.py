"""Counts the statuses in a web server's logs, with a progress line."""

import fileinput
import json
import re
import sys
from collections import Counter

INPUTS = [["a.log"], ["a.log", "b.log"], ["events.log"]]
FILES = {
    "a.log": "GET /home 200\nGET /café 404\n???\nPOST /cart 200\n",
    "b.log": "GET /home 500\nGET /home 200",
    "events.log": '{"status": 200}\n{"status": \n',
}
LINE = re.compile(r"(?P<method>[A-Z]+) (?P<path>\S+) (?P<status>\d{3})")


def run(paths):
    statuses = Counter()
    with fileinput.input(paths) as lines:
        for line in lines:
            print(f"\r{lines.filename()}:{lines.filelineno()}", end="", file=sys.stderr)
            if line.startswith("{"):
                statuses[json.loads(line)["status"]] += 1
            elif found := LINE.match(line):
                statuses[int(found["status"])] += 1
                sys.stdout.write(found["path"] + "\t")
    print(statuses.most_common())
    return statuses
