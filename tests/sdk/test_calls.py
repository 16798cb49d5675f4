"""`remote` and `spawn`, from a plain Python process."""

import inspect
import pickle
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy
import pytest

import roost
from roost.model.limits import MAX_PAYLOAD_BYTES, MAX_VALUE_BYTES


def test_all_arguments_are_the_functions_own(shop):
    keywords = {"self": 1, "timeout_s": 2, "retries": {3}, "name": b"\xff"}
    assert shop("echo").remote((1,), "\udcff", **keywords) == (((1,), "\udcff"), keywords)


def test_users_own_classes_travel_and_show_as_json(shop, module, deployed):
    call = shop("flip").spawn(module.Point(1, 2))
    assert call.result() == module.Point(2, 1)
    assert deployed.final(call.id)["result"] == {"x": 2, "y": 1}


def test_an_async_function_gives_its_value(shop):
    assert shop("later").remote(5) == 5


def test_threads_can_call_at_once(shop):
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(shop("same").remote, range(40))) == list(range(40))


def test_a_spawned_call_outlasts_a_timeout_and_can_be_found_again(shop, tmp_path):
    call = shop("hold").spawn(str(tmp_path / "go"))
    for timeout_s in (0, 0.05):
        with pytest.raises(TimeoutError, match=call.id):
            call.result(timeout_s)
    assert call.status() in ("queued", "running")
    copies = [roost.Call.from_id(f" {call.id.upper()}\n"), pickle.loads(pickle.dumps(call))]
    collector = shop("collect").spawn(call)
    (tmp_path / "go").touch()
    assert [each.result() for each in (call, *copies, collector)] == ["released"] * 4
    assert (call.cancel(), call.status()) == (False, "succeeded")


def test_a_cancelled_call_raises(shop):
    call = shop("hold").spawn("/nowhere")
    assert call.cancel()
    with pytest.raises(roost.Cancelled, match=call.id):
        call.result()


def test_a_call_made_over_http_can_be_collected(shop, deployed):
    assert roost.Call.from_id(deployed.spawn("shop.divide", a=7, b=2)).result() == 3
    with pytest.raises(ZeroDivisionError, match="by zero"):
        roost.Call.from_id(deployed.spawn("shop.divide", a=7, b=0)).result()


def test_options_add_up_and_leave_the_original_alone(shop, deployed, tmp_path):
    hold = shop("hold")
    hasty = hold.options(timeout_s=0.01).options(retries=1)
    call = pickle.loads(pickle.dumps(hasty)).spawn("/nowhere")
    patient = hold.spawn(str(tmp_path / "go"))
    with pytest.raises(roost.RemoteError) as failure:
        call.result()
    assert (failure.value.kind, deployed.final(call.id)["attempts"]) == ("timeout", 2)
    (tmp_path / "go").touch()
    assert patient.result() == "released"


def test_functions_call_functions(shop, deployed):
    call = shop("factorial").spawn(4)
    assert call.result() == 24
    (child,) = deployed.get(f"/v1/calls?parent={call.id}")["calls"]
    assert child["result"] == 6
    assert shop("apply").remote(shop("factorial"), [1, 3]) == [1, 6]


def test_arguments_and_results_may_be_larger_than_a_json_body(shop):
    data = bytes(range(256)) * (MAX_PAYLOAD_BYTES // 256 + 4096)
    # Not compared in the assertion, which would try to show the difference.
    intact = shop("same").remote(data) == data
    assert intact


def test_an_argument_past_the_limit_is_refused_before_it_is_sent(shop):
    # Memory that is never touched takes no room.
    arrays = [numpy.zeros(MAX_VALUE_BYTES // 8, "u1") for _ in range(8)]
    with pytest.raises(roost.InvalidInput, match=r"an argument for shop\.same takes .*\(16 GB\)"):
        shop("same").remote(arrays)


def test_what_cannot_be_pickled_is_named(shop):
    with pytest.raises(roost.InvalidInput, match=r"shop\.echo cannot be sent settings\[1\]"):
        shop("echo").remote(1, settings=[0, threading.Lock()])
    with pytest.raises(roost.RemoteError, match=r"result\[.guard.\] cannot be pickled") as failure:
        shop("lock").remote()
    assert failure.value.kind == "bad_result"


def test_wrong_names_and_tokens_are_refused(shop, deployed):
    with pytest.raises(roost.NotFound, match="ecko"):
        shop("ecko")
    with pytest.raises(roost.InvalidInput, match=r"APP\.FUNCTION"):
        roost.Function.lookup("echo")
    for call_id in ("0" * 16, "", 12):
        with pytest.raises(roost.NotFound, match="no call"):
            roost.Call.from_id(call_id)
    with pytest.raises(TypeError, match="remote"):
        shop("echo")()
    lookup = "import roost; print(roost.Function.lookup('shop.same').remote(7))"
    assert deployed.user.python(lookup).stdout == "7\n"
    wrong = {"ROOST_URL": deployed.url, "ROOST_TOKEN": "wrong"}
    assert "Unauthorized" in deployed.user.python(lookup, env=wrong, status=1).stderr


def test_a_decorated_function_is_still_a_local_one(module):
    assert module.divide(7, b=2) == 3
    assert (module.divide.__name__, str(inspect.signature(module.divide))) == ("divide", "(a, b=1)")


@pytest.mark.parametrize(
    ("decorate", "complaint"),
    [
        (lambda: roost.function(memory_mb=0.5), "memory_mb must be a whole number"),
        (lambda: roost.function(timeout_s="5"), "timeout_s must be a number"),
        (lambda: roost.function(retries=True), "retries must be"),
        (lambda: roost.function(fork="no"), "True or False"),
        (lambda: roost.function("name"), "goes on a function"),
        (lambda: roost.function(dict), "goes on a function"),
        (lambda: roost.function(lambda: 1), "name="),
        (lambda: roost.function(name="numbers", batch=2)(lambda n: (yield)), "generator"),
    ],
)
def test_a_misused_decorator_says_so_at_once(decorate, complaint):
    with pytest.raises(roost.InvalidInput, match=complaint):
        decorate()


def test_without_a_server_the_error_says_what_to_do(user):
    said = user.python("import roost; roost.Function.lookup('shop.echo')", status=1).stderr
    assert "start one with `roost serve`" in said
