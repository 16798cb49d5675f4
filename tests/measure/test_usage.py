from roost.model.usage import Rates, Sample, Usage, rates_between, usage_between

OLD = Sample(at_s=10.0, cpu_s=1.0, cpu_wait_s=0.5, io_bytes=100, net_bytes=1000, memory_bytes=7)
NEW = Sample(at_s=12.0, cpu_s=4.0, cpu_wait_s=1.5, io_bytes=500, net_bytes=1000, memory_bytes=5)


def test_rates_are_growth_over_the_interval():
    assert rates_between(OLD, NEW) == Rates(2.0, 1.5, 0.5, 200.0, 0.0)


def test_the_first_interval_begins_at_creation():
    assert rates_between(Sample.zero(8.0), OLD) == Rates(2.0, 0.5, 0.25, 50.0, 500.0)


def test_there_are_no_rates_unless_time_has_passed():
    assert rates_between(OLD, OLD) is None
    assert rates_between(NEW, OLD) is None


def test_usage_is_growth():
    partial = ("net_bytes",)
    assert usage_between(OLD, NEW, 9, partial) == Usage(3.0, 1.0, 400, 0, 9, partial)


def test_counters_that_are_missing_or_fell_are_unknown():
    broken = Sample(12.0, cpu_s=0.5, cpu_wait_s=None, io_bytes=99, net_bytes=1200, memory_bytes=5)
    assert rates_between(OLD, broken) == Rates(2.0, None, None, None, 100.0)
    assert usage_between(OLD, broken, None, ()) == Usage(None, None, None, 200, None)
