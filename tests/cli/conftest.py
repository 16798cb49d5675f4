import pytest

from harness import User

APP = """
    import os, sys, time
    import roost

    @roost.function
    def greet(name="world"):
        print("greeting", name)
        return {"text": f"hello {name}"}

    @roost.function
    def fail():
        raise ValueError("two\\nlines \\x1b[2J[bold]")

    @roost.function
    def text(size):
        return "x" * size

    @roost.function
    def hold(until="/nowhere"):
        print("holding")
        while not os.path.exists(until):
            time.sleep(0.01)
        print("released", file=sys.stderr)
"""


@pytest.fixture(scope="session")
def served(tmp_path_factory):
    """A server with the app above, and room for one worker so that calls can be made to wait."""
    user = User(tmp_path_factory.mktemp("cli"))
    server = user.serve("--max-workers", 1, "--label", "ssd")
    server.deploy(APP)
    yield server
    user.close()
