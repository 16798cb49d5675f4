"""A function's exception, as its caller meets it."""

import re

import pytest

import roost


def remote_frames(error):
    return re.findall(r'File "(.*)", line \d+, in (\w+)', str(error.__cause__))


def test_the_original_type_comes_with_only_the_users_frames(shop):
    with pytest.raises(ZeroDivisionError) as failure:
        shop("divide").remote(1, 0)
    assert remote_frames(failure.value) == [("shop.py", "divide"), ("shop.py", "_quotient")]
    assert "return a // b" in str(failure.value.__cause__)
    with pytest.raises(TypeError) as failure:
        shop("later").remote("text")
    assert remote_frames(failure.value) == [("shop.py", "later"), ("shop.py", "_quotient")]


def test_a_nested_failure_shows_every_level(shop):
    with pytest.raises(ZeroDivisionError) as failure:
        shop("apply").remote(shop("divide"), [1], [0])
    assert [name for _, name in remote_frames(failure.value)] == ["divide", "_quotient", "apply"]


def test_exceptions_keep_their_class_and_attributes(shop, module):
    fail = shop("fail")
    with pytest.raises(module.Refused, match=r"^Ann got 7$") as failure:
        fail.remote("init")
    assert failure.value.code == 7
    with pytest.raises(FileNotFoundError) as failure:
        fail.remote("file")
    assert (failure.value.errno, failure.value.filename) == (2, "/nowhere")
    with pytest.raises(module.Locked, match="holds a lock"):
        fail.remote("lock")
    (frozen,) = fail.map(["frozen"], return_exceptions=True)
    assert (frozen, frozen.roost_input) == (module.Frozen(3), "frozen")


@pytest.mark.parametrize(
    ("how", "name"),
    [
        ("init", "shop.Refused"),
        ("local", "shop.fail.<locals>.Local"),
        ("stop", "StopIteration"),
        ("exit", "SystemExit"),
    ],
)
def test_what_cannot_be_raised_here_is_a_remote_error(shop, how, name):
    with pytest.raises(roost.RemoteError, match=re.escape(name)) as failure:
        shop("fail").remote(how)
    assert (failure.value.kind, failure.value.type) == ("exception", name)
    assert "in fail" in failure.value.traceback


def test_a_result_whose_class_is_missing_here_says_so(shop, deployed):
    deployed.deploy(
        """
        import roost
        class Private: pass
        @roost.function
        def make(): return Private()
        """,
        "private",
    )
    with pytest.raises(roost.RemoteError, match=r"cannot be loaded here.*private"):
        roost.Function.lookup("private.make").remote()
