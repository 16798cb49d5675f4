"""Logs to the terminal and to a file, with handlers that are set up at the top of the file."""

import logging
import sys

INPUTS = [["1", "2"], ["3", "x"], []]
MAY_NOT_BE = ["moved"]

logging.basicConfig(level=logging.INFO, format="%(levelname)s %(name)s: %(message)s")
log = logging.getLogger("importer")
log.addHandler(logging.FileHandler("importer.log"))
progress = logging.getLogger("progress")
progress.addHandler(logging.StreamHandler(sys.stdout))
progress.propagate = False


def run(fields):
    log.debug("never shown")
    total = 0
    for field in fields:
        progress.info("reading %r", field)
        try:
            total += int(field)
        except ValueError as error:
            log.warning("skipped: %s", error)
    if not fields:
        log.critical("no fields")
        raise EOFError("nothing to import")
    log.info("total %d", total)
    return total
