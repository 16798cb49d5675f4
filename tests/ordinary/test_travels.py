"""Functions, however they are written, and what passes to and from them, on a real server."""

import copy
import functools
import inspect
import pickle
import shutil
import typing
from pathlib import Path
from unittest.mock import Mock

import pytest

import roost

HERE = Path(__file__).parent
ABOVE = """
    import functools, roost

    def logged(function):
        @functools.wraps(function)
        def wrapper(*args):
            return function(*args)
        return wrapper

    @logged
    @roost.function
    def charge(amount): ...

    def main():
        charge.remote(1)
"""


@pytest.fixture(autouse=True)
def own_functions(monkeypatch):
    monkeypatch.setattr("roost.Function._decorated", [])


@pytest.fixture(scope="module")
def app(server):
    for name in ("travelling_app.py", "travellers.py"):
        shutil.copy(HERE / name, server.user.folder)
    server.user.write(
        "imported_late.py", "import roost\n@roost.function\ndef triple(n): return 3*n"
    )
    return server.user


@pytest.mark.long
def test_remote_and_fused_calls_end_as_local_ones_do(app):
    same_name, new_name, passed, late = app.roost("run", "travelling_app.py").stdout.splitlines()
    assert "times_2 (travelling_app.py, line" in same_name and "after the app was" in same_name
    assert "does not define a function 'times_7'" in new_name
    assert "times_2 is not defined" in passed
    assert all("at the top of a module" in said for said in (same_name, new_name, passed))
    assert late == "6"


@pytest.mark.long
def test_inline_calls_end_as_remote_ones_do(app):
    app.python("""
        import roost, travelling_app as app

        with roost.inline():
            app.check_values_and_exceptions()
            app.check_retries()
            app.check_maps_and_jobs()
            app.check_functions()
    """)


@pytest.mark.long
def test_a_decorator_above_is_refused_where_it_is_written(server):
    server.user.write("above.py", ABOVE)
    said = server.user.roost("run", "above.py", status=1).stderr
    assert "charge (above.py, line 10) has a decorator above" in said
    assert "Put @roost.function on top" in said


@pytest.mark.long
def test_a_looked_up_function_is_pickled_with_its_options_and_its_tokens_limits(server):
    server.deploy("""
        import roost

        @roost.function(retries=5, retry_on=OSError, retry_backoff_s=0)
        def fail(value):
            attempt = roost.current_call().attempt
            raise OSError(f"{value} on attempt {attempt}") from KeyError("private")
    """)
    assert server.get("/v1/functions/app.fail")["options"]["retry_on"] == ["OSError"]
    token = server.user.roost("token", "create").stdout.split()[0]
    source = """
        import copy, pickle, roost

        fail = roost.Function.lookup("app.fail").options(retries=1)
        for other in (pickle.loads(pickle.dumps(fail)), copy.deepcopy(fail)):
            (error,) = other.map([{1: (2,)}], return_exceptions=True)
            print(repr(error), error.__cause__)
    """
    said = server.user.python(source, env={"ROOST_TOKEN": token}).stdout
    assert said == "OSError('{1: (2,)} on attempt 2') None\n" * 2


class Proxy:
    def __init__(self, function):
        self.function = function

    def __call__(self):
        return self.function()

    def __getattr__(self, name):
        return getattr(self.function, name)


def bare(function):
    return lambda: function()


def wrapped(): ...


@pytest.mark.parametrize(
    "above", [Proxy, bare, functools.cache, functools.partial, lambda f: bare(Proxy(f))]
)
def test_no_decorator_above_is_skipped_in_silence(monkeypatch, above):
    function = roost.function(wrapped)
    with roost.inline():
        for no_decorator in (function.options(retries=1), Mock(wraps=function)):
            monkeypatch.setitem(globals(), "wrapped", no_decorator)
            assert no_decorator.remote() is None
        monkeypatch.setitem(globals(), "wrapped", above(function))
        with pytest.raises(
            roost.InvalidInput, match=r"test_travels.py, line \d+\) has a decorator"
        ):
            function.remote()


def test_it_looks_as_its_function_does():
    class Shop:
        @roost.function
        async def price(self, item: "str", *, count: int = 1) -> float:
            """What it costs."""

    shop, cached = Shop(), roost.function(functools.cache(wrapped))
    assert inspect.iscoroutinefunction(Shop.price) and inspect.iscoroutinefunction(shop.price)
    assert not inspect.iscoroutinefunction(cached)
    assert list(inspect.signature(Shop.price).parameters) == ["self", "item", "count"]
    assert list(inspect.signature(shop.price.options(retries=1)).parameters) == ["item", "count"]
    assert inspect.getfullargspec(Shop.price).kwonlydefaults == {"count": 1}
    assert typing.get_type_hints(shop.price) == {"item": str, "count": int, "return": float}
    assert (shop.price.__name__, inspect.getdoc(shop.price)) == ("price", "What it costs.")
    assert "async def price" in inspect.getsource(Shop.price)
    assert shop.price.__self__ is shop and shop.price in {shop.price} - {Shop().price}
    assert (cached(), cached(), cached.cache_info().hits) == (None, None, 1)
    assert not [name for name in vars(Shop) if "roost" in name]


def test_closures_of_one_name_are_pickled_and_copied_as_themselves():
    adders = [roost.function(name="add")(lambda n, step=step: n + step) for step in range(3)]
    for again in (copy.copy, copy.deepcopy, lambda each: pickle.loads(pickle.dumps(each))):
        assert [again(each)(10) for each in adders] == [10, 11, 12]
        assert again(adders[1].options(retries=2)) == adders[1].options(retries=2) != adders[1]


@pytest.mark.parametrize("given", ["OSError", OSError(), (OSError, int), [[OSError]], 3])
def test_retry_on_takes_only_exception_classes(given):
    with pytest.raises(roost.InvalidInput, match="retry_on must be an exception class"):
        roost.function(retry_on=given)
