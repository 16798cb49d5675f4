"""The example notebook, in a real Jupyter kernel."""

import json
from collections import defaultdict
from pathlib import Path

import pytest

from harness import wait_for

NOTEBOOK = Path(__file__).parents[2] / "examples" / "notebook.ipynb"


@pytest.mark.long
def test_a_kernel_runs_the_example_notebook(user):
    from jupyter_client.manager import start_new_kernel

    own = {"JPY_SESSION_NAME": str(NOTEBOOK), "IPYTHONDIR": str(user.folder / "ipython")}
    kernel, client = start_new_kernel(env=user.env | own, cwd=str(user.folder))

    def run(source):
        shown = defaultdict(str)

        def note(message):
            content = message["content"]
            if message["msg_type"] == "stream":
                shown[content["name"]] += content["text"]
                if "asleep" in content["text"]:
                    kernel.interrupt_kernel()
            shown.update(content.get("data", {}))
            shown["error"] += content.get("ename", "")

        client.execute_interactive(source, output_hook=note, timeout=60)
        return shown

    try:
        cells = json.loads(NOTEBOOK.read_text())["cells"]
        shown = [run("".join(cell["source"])) for cell in cells if cell["cell_type"] == "code"]
        mapped, changed, redefined, call, job, _, pooled = shown
        assert [each["error"] for each in shown] == [*[""] * 5, "KeyboardInterrupt", ""]
        assert mapped["text/plain"] == "Orbit(start=871, steps=178)"
        assert "notebook.orbit: 999/999" in mapped["stderr"]
        assert changed["text/plain"] == "Orbit(start=27, steps=10)"
        assert redefined["text/plain"] == "Orbit(start=27, steps=70)"
        assert redefined["stdout"] == "starting at 27\n"
        assert "of notebook.orbit: succeeded" in call["text/html"]
        assert "succeeded" in job["text/html"]
        assert pooled["text/plain"] == "[0, 1, 4, 9, 16]"
        wait_for(lambda: user.json("calls", "--status", "cancelled")["calls"])
        functions = {each["name"]: each for each in user.json("functions")["functions"]}
        assert functions["notebook.orbit"]["profile"]["calls"] == 1004
    finally:
        client.stop_channels()
        kernel.shutdown_kernel(now=True)
    wait_for(lambda: not (user.home / "server.json").exists())
