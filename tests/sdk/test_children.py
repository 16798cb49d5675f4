"""Processes that an app starts with `multiprocessing`, by each way that a Python may default to."""

import pytest

pytestmark = pytest.mark.long

APP = """
    import multiprocessing, time
    import roost

    @roost.function
    def double(n):
        return 2 * n

    def doubled(n):
        while time.process_time() < 0.5:
            pass
        return double.remote(n)

    def in_a_pool(method, n):
        with multiprocessing.get_context(method).Pool(1) as pool:
            return pool.apply(doubled, [n])

    @roost.function
    def pooled(method):
        return in_a_pool(method, 1)

    def main(method):
        with roost.inline():
            inline = in_a_pool(method, 3)
        return in_a_pool(method, 2), inline
"""


@pytest.fixture(scope="module")
def app(server):
    server.deploy(APP)
    return server


@pytest.mark.parametrize("method", ["fork", "forkserver", "spawn"])
def test_a_functions_child_calls_as_the_function_and_is_measured(app, method):
    record = app.call("app.pooled", method=method)
    assert (record["error"], record["result"]) == (None, 2)
    (child,) = app.get(f"/v1/calls?parent={record['id']}")["calls"]
    assert child["function"] == "app.double"
    assert record["usage"]["cpu_s"] > 0.45


def test_a_child_of_main_calls_functions(user):
    assert user.roost("run", user.write("app.py", APP), "forkserver").stdout == "(4, 6)\n"
