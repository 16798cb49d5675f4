"""The script that starts a Python for users' code: `python boot.py MODULE ARG...` calls its `main`.

`-c` and `-m` would look for Roost's own imports in the working directory, and `-P`, which prevents
that, would show in `sys.flags` and pass to the app's children.
"""

import sys

if __name__ == "__main__":
    if not sys.flags.safe_path:
        del sys.path[0]
    __import__(sys.argv.pop(1), fromlist=["main"]).main()
