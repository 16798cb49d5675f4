"""What a function's calls teach, and what that predicts."""

from dataclasses import replace
from random import Random

from pytest import approx

from roost.model.limits import MB
from roost.model.usage import Rates, Usage
from roost.policy.nodes.profile import (
    Profile,
    RunningCall,
    expected_run_s,
    learn,
    learn_waits,
    predict,
)
from roost.policy.nodes.request import WorkerKind

KIND = WorkerKind("v1", "app.f")


class Always(Random):
    def __init__(self, value):
        super().__init__()
        self.value = value

    def random(self):
        return self.value


LUCKLESS, LUCKY = Always(0.99), Always(0.0)


def usage(cpu_s=0.0, wait_s=0.0, io=0, net=0, peak=0):
    return Usage(cpu_s, wait_s, io, net, peak)


def taught(*usages):
    profile = Profile()
    for each in usages:
        learn(profile, each, 1.0, LUCKLESS)
    return profile


def test_an_unknown_function_wants_its_cores_and_no_io():
    request = predict(KIND._replace(cpu_cores=2), Profile(), None, LUCKY, nested=False)
    assert (request.cpu_cores, request.io_bytes_per_s, request.net_bytes_per_s) == (2, 0, 0)
    assert not request.explore


def test_desired_cpu_is_the_maximum_until_a_call_discards_it():
    profile = taught(usage(0.2), usage(0.8), usage(0.2))
    assert (profile.calls, profile.cpu_cores, profile.mean_cpu_cores) == approx((3, 0.8, 0.4))
    learn(profile, usage(0.3), 1.0, LUCKY)
    assert profile.cpu_cores == approx(0.3)


def test_one_call_in_twenty_discards_and_one_decision_in_ten_explores():
    rng, trials = Random(1), 10_000
    discards = explorations = 0
    for _ in range(trials):
        profile = Profile(cpu_cores=0.5)
        explorations += predict(KIND, profile, None, rng, nested=False).explore
        learn(profile, usage(0.1), 1.0, rng)
        discards += profile.cpu_cores < 0.5
    assert (discards / trials, explorations / trials) == approx((0.05, 0.1), abs=0.01)


def test_exploring_alters_one_decision_only(make):
    profile = taught(usage(0.2))
    before = replace(profile)
    request = predict(KIND, profile, None, LUCKY, nested=False)
    assert request.assumed_cores == 1
    node = make.node()
    make.running(node, request)
    assert node.demands() == approx([0.2])
    assert profile == before
    assert predict(KIND, profile, None, LUCKLESS, nested=False).assumed_cores == approx(0.2)


def test_a_call_that_waited_for_a_cpu_wants_more_and_is_expected_to_be_shorter():
    profile = taught(usage(0.25, wait_s=0.75))
    assert (profile.cpu_cores, expected_run_s(profile)) == approx((1, 0.25))
    assert taught(usage(0.25, wait_s=None)).cpu_cores == approx(0.25)
    threads = taught(usage(1.0, wait_s=3.0))
    assert (threads.cpu_cores, expected_run_s(threads)) == approx((4, 0.25))


def test_throughputs_are_averaged_apart_and_forget():
    profile = taught(usage(io=100, net=10), usage(io=300, net=30))
    assert (profile.io_bytes_per_s, profile.net_bytes_per_s) == approx((200, 20))
    profile = taught(*[usage(io=1000)] * 500, *[usage(net=1000)] * 50)
    assert (profile.io_bytes_per_s, profile.net_bytes_per_s) == approx((0, 1000), abs=10)


def test_a_missing_measurement_is_not_a_zero():
    unknown = Usage(None, None, None, None, None)
    assert taught(unknown) == Profile(calls=1, run_s=1.0)
    known = taught(usage(0.5, io=100, net=10, peak=MB))
    assert taught(usage(0.5, io=100, net=10, peak=MB), unknown) == replace(known, calls=2)


def test_memory_is_predicted_above_the_peak_and_within_the_limit():
    profile = taught(usage(peak=100 * MB), usage(peak=10 * MB))
    assert 100 * MB < predict(KIND, profile, None, LUCKLESS, nested=False).memory_bytes < 150 * MB
    limited = KIND._replace(memory_mb=110)
    for each in (profile, Profile()):
        assert predict(limited, each, None, LUCKLESS, nested=False).memory_bytes == 110 * MB


def test_a_host_of_components_is_not_charged_with_what_earlier_ones_held():
    profile, host = taught(usage(peak=1000 * MB)), KIND._replace(node="a")
    assert predict(host, profile, None, LUCKLESS, nested=False).memory_bytes < 10 * MB


def test_forks_and_cold_starts_are_timed_apart():
    profile = taught(usage())
    for start, start_s in (("cold", 2.0), ("fork", 0.01), ("warm", 0.0)):
        learn_waits(profile, 0.5, start, start_s)
    request = predict(KIND, profile, None, LUCKLESS, nested=False)
    assert (request.cold_s, request.fork_s, profile.queue_s) == (2.0, 0.01, 0.5)


def test_a_running_call_stands_in_for_the_profile():
    glimpse = RunningCall(3.0, 0.05, Rates(1.0, 0.05, 0.0, 7.0, None))
    request = predict(KIND, Profile(), glimpse, LUCKLESS, nested=False)
    assert (request.usual_cores, request.run_s, request.io_bytes_per_s) == (0.05, 3.0, 7.0)
