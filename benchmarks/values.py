"""Large values and references, beside Ray and Dask. `make bench-values` runs it.

It must be started in a network namespace with only loopback. `placement` and `large` also need
nats-server. A ratio is the median of the paired ratios, followed by their range.
"""

import argparse
import subprocess

from network_rig import program
from rig import describe_machine
from values_cluster import large, placement
from values_machine import lookups, pipeline, readers
from values_rounds import HEADER, Settings

PARTS = {each.__name__: each for each in (lookups, pipeline, readers, placement, large)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"of {', '.join(PARTS)}")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--scale", type=float, default=1.0, help="multiplies the arrays' sizes")
    options = parser.parse_args()
    if unknown := set(options.parts) - set(PARTS):
        parser.error(f"no part is named {min(unknown)}: choose from {', '.join(PARTS)}")
    subprocess.run([program("ip"), "link", "set", "lo", "up"], check=True)
    scaled = "" if options.scale == 1 else f", arrays at {options.scale:g}× their size"
    print(f"{describe_machine()}{scaled}\n\n{HEADER}", flush=True)
    for name in options.parts or PARTS:
        PARTS[name](Settings(options.rounds, options.scale))


if __name__ == "__main__":
    main()
