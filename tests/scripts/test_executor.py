"""`roost.Executor`, `call.future()` and the joblib backend."""

import sys

import pytest

from harness import needs_two_cores

EXECUTOR = """
    import asyncio, concurrent.futures as futures, functools, os, threading, time
    import roost

    def power(base, exponent):
        return base**exponent

    def hold(path):
        while not os.path.exists(path):
            time.sleep(0.01)

    def remember(value):
        global VALUE
        VALUE = value

    def recall():
        return VALUE

    def use_executor():
        class Local(Exception):
            pass

        def fail():
            raise Local("inside")

        with roost.Executor() as pool:
            made = [pool.submit(lambda n=n: n * n) for n in range(20)]
            assert sum(each.result() for each in futures.as_completed(made)) == 2470
            assert type(pool.submit(fail).exception()) is Local
            assert list(pool.map(functools.partial(power, 2), range(3))) == [1, 2, 4]
            assert list(pool.map(power, [1, 2, 3], [2, 2, 2], chunksize=2)) == [1, 4, 9]
            assert type(pool.submit(divmod, 1, 0).exception()) is ZeroDivisionError
            assert isinstance(pool.submit(os._exit, 1).exception(), futures.BrokenExecutor)
            assert "cannot be sent" in str(pool.submit(id, threading.Lock()).exception())
        with roost.Executor(initializer=remember, initargs=[7]) as pool:
            assert pool.submit(recall).result() == 7
        return os.environ.get("STAGE")

    @roost.function(env={"STAGE": "nested"})
    def nested():
        with roost.Executor() as pool:
            return pool.submit(use_executor).result()

    @roost.function(max_workers=1)
    def one_at_a_time(path):
        hold(path)

    async def in_a_loop():
        with roost.Executor(2) as pool:
            return await asyncio.get_running_loop().run_in_executor(pool, power, 3, 2)

    def main():
        use_executor()
        assert nested.remote() == "nested"
        assert asyncio.run(in_a_loop()) == 9

        gate = f"gate-{os.getpid()}"
        running, queued = one_at_a_time.spawn(gate).future(), one_at_a_time.spawn(gate).future()
        pool = roost.Executor(max_workers=1)
        held, unsent = pool.submit(hold, gate), pool.submit(print, "never")
        while not (running.running() and held.running()):
            time.sleep(0.01)
        assert not running.cancel() and not held.cancel()
        assert queued.cancel() and unsent.cancel()
        assert futures.wait([running, queued, unsent], 0).done == {queued, unsent}
        pool.submit(print, "finished before the exit")
        open(gate, "w").close()

    if __name__ == "__main__":
        main()
"""


@pytest.mark.parametrize(
    "words", [[], pytest.param(["-m", "roost", "run"], marks=pytest.mark.long)]
)
def test_an_executor_works_as_a_pool_does(server, words):
    script = server.user.write("pooled.py", EXECUTOR)
    ran = server.user.roost(*words, script, command=[sys.executable])
    assert ran.stdout == "finished before the exit\n"
    names = {each["name"] for each in server.get("/v1/functions")["functions"]}
    assert {"pooled.power", "pooled.use_executor_lambda", "pooled.fail"} <= names


def test_a_deployed_function_uses_an_executor_and_adds_nothing_that_others_can_call(server):
    server.deploy(
        """
        import roost

        @roost.function
        def total(n):
            with roost.Executor() as pool:
                return sum(pool.map(abs, range(-n, 0)))

        @roost.function
        def reach():
            from roost.sdk.context import context
            from roost.sdk.transport import request_json

            spec = {"name": "more", "mounts": ["/srv:/data:rw"]}
            path = f"/v1/sdk/versions/{context.version}/functions"
            request_json("POST", path, {"function": spec})
        """
    )
    assert server.call("app.total", n=3)["result"] == 6
    assert server.request("POST", "/v1/functions/app.abs/calls", {}).status == 404
    assert "cannot add functions with options" in server.call("app.reach")["error"]["message"]


@pytest.mark.long
def test_joblib_sends_its_data_once_and_nests(server):
    script = """
        import os, roost, roost.joblib
        from joblib import Parallel, delayed, parallel_config

        def inner(n):
            return roost.current_call().id

        def outer(data, n):
            own = roost.current_call().id
            assert own not in Parallel(n_jobs=2)(delayed(inner)(i) for i in range(2 * (n == 0)))
            assert Parallel()(delayed(inner)(i) for i in range(1)) == [own]
            return data[n]

        data = os.urandom(100_000)
        with parallel_config(backend="roost"):
            found = Parallel(batch_size=1)(delayed(outer)(data, n) for n in range(6))
            assert bytes(found) == data[:6]
            try:
                Parallel()(delayed(divmod)(1, n) for n in range(100))
            except ZeroDivisionError:
                print("raised")
    """
    assert server.user.python(script).stdout == "raised\n"
    sizes = [file.stat().st_size for file in (server.user.home / "blobs").rglob("*")]
    assert sum(size > 100_000 for size in sizes) == 1
    assert len(server.get("/v1/calls?function=python.outer")["calls"]) == 6


@pytest.mark.long
@needs_two_cores
def test_a_grid_search_spreads_over_two_nodes_and_scores_as_it_does_locally(user):
    server = user.serve("--nodes", 2)
    script = """
        import joblib, roost.joblib
        from sklearn.base import BaseEstimator, TransformerMixin
        from sklearn.datasets import load_digits
        from sklearn.model_selection import GridSearchCV
        from sklearn.pipeline import make_pipeline
        from sklearn.svm import SVC

        class Scale(TransformerMixin, BaseEstimator):
            def fit(self, X, y):
                return self

            def transform(self, X):
                return X / 16

        def scores():
            grid = {"svc__C": [0.1, 1, 10], "svc__gamma": [0.01, 0.1]}
            search = GridSearchCV(make_pipeline(Scale(), SVC()), grid, cv=3, n_jobs=-1, refit=False)
            return search.fit(*load_digits(return_X_y=True)).cv_results_["mean_test_score"].tolist()

        with joblib.parallel_config(backend="roost"):
            on_roost = scores()
        assert on_roost == scores()
    """
    user.python(script)
    calls = server.get("/v1/calls?function=python._fit_and_score")["calls"]
    assert len({call["node"] for call in calls}) == 2


@pytest.mark.long
def test_an_app_with_its_own_environment_gets_cloudpickle_from_roost(user):
    source = """
        # /// script
        # dependencies = []
        # ///
        import importlib.util, roost

        def main():
            assert importlib.util.find_spec("cloudpickle") is None
            with roost.Executor() as pool:
                return pool.submit(lambda: "sent").result()
    """
    assert user.roost("run", user.write("bare.py", source)).stdout == "sent\n"
