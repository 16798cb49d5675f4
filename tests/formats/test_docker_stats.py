import json
from pathlib import Path

import pytest

from roost.formats.docker_stats import at_creation, parse_stats, read_stats, stats_rates
from roost.host.docker.profiles import ContainerProfile
from roost.model.errors import InvalidInput

REAL = Path(__file__).parents[3] / "shared" / "data" / "docker-stats"
needs_real = pytest.mark.skipif(not REAL.is_dir(), reason="needs ../shared/data/docker-stats")

EPOCH_S = 1_767_225_600
STOPPED = {"read": "0001-01-01T00:00:00Z", "cpu_stats": {"cpu_usage": {"total_usage": 0}}}


def payload(second, cpu_s, *rows, clock_s=None, net=None, **rest):
    keys = ("major", "minor", "op", "value")
    return {
        "read": f"2026-01-01T00:00:{second:02}.000000001Z",
        "cpu_stats": {
            "cpu_usage": {"total_usage": int(cpu_s * 1e9)},
            "system_cpu_usage": int(4e9 * (1000 + (second if clock_s is None else clock_s))),
            "online_cpus": 4,
        },
        "blkio_stats": {
            "io_service_bytes_recursive": [dict(zip(keys, row, strict=True)) for row in rows]
            or None
        },
        **({} if net is None else {"networks": {"eth0": {"rx_bytes": net, "tx_bytes": net}}}),
        **rest,
    }


@pytest.mark.parametrize(
    ("rows", "stacked", "expected"),
    [
        ([(8, 0, "Read", 3), (8, 0, "Write", 4), (8, 0, "Sync", 7), (8, 0, "Total", 7)], None, 7),
        ([(8, 0, "read", 3), (8, 16, "write", 4), (8, 0, "rios", 1)], None, 7),
        ([(8, 0, "read", 7), (253, 1, "read", 7)], None, 7),
        ([(254, 0, "read", 7), (253, 1, "read", 7)], {(253, 1)}, 7),
        ([(253, 1, "read", 7)], {(253, 1)}, 7),
        ([], None, None),
    ],
)
def test_disk_bytes_are_counted_once(rows, stacked, expected):
    assert read_stats(payload(1, 1, *rows), stacked).sample.io_bytes == expected


def test_a_profile_begins_at_creation_and_follows_pairs_of_readings():
    first = read_stats(payload(2, 1.0, (8, 0, "read", 100), net=10))
    rates = stats_rates(at_creation(EPOCH_S), first)
    assert (rates.cpu_cores, rates.io_bytes_per_s, rates.net_bytes_per_s) == (0.5, 50, 10)

    profile = ContainerProfile(None, "")
    profile.take(first)
    profile.take(read_stats(payload(3, 1.25, (8, 0, "read", 90))))
    rates = profile.latest.rates
    # A counter that fell, and one that has gone.
    assert (rates.cpu_cores, rates.io_bytes_per_s, rates.net_bytes_per_s) == (0.25, None, None)
    profile.take(read_stats(STOPPED))
    assert profile.latest is None
    profile.take(read_stats(payload(9, 0.1)))
    assert profile.latest is None


def test_a_system_counter_that_is_no_clock_is_ignored():
    old, new = read_stats(payload(0, 1, clock_s=0)), read_stats(payload(5, 2, clock_s=0.001))
    assert stats_rates(old, new).cpu_cores == pytest.approx(0.2)
    assert stats_rates(new, new) is None


@pytest.mark.parametrize("stopped", [None, {}, STOPPED, payload(1, 0)])
def test_a_stopped_container_has_no_reading(stopped):
    assert read_stats(stopped) is None


@pytest.mark.parametrize(
    ("data", "complaint"),
    [
        (b"{", "not JSON"),
        (b"[1]", "not a container's"),
        (b'{"read": "noon"}', "not a time"),
        (json.dumps(payload(1, 1, num_procs=8)).encode(), "Windows"),
    ],
)
def test_refusals(data, complaint):
    with pytest.raises(InvalidInput, match=complaint):
        parse_stats(data)


def readings(name):
    text = (REAL / name).read_bytes()
    if name.endswith(".ndjson"):
        return [parse_stats(line) for line in text.splitlines() if line.strip()]
    if name.endswith(".by-id.json"):
        return [read_stats(each) for each in json.loads(text).values()]
    return [parse_stats(text)]


@needs_real
def test_every_real_file_gives_sane_figures():
    for name in {file.name for file in REAL.iterdir()} - {"windows.json"}:
        running = list(filter(None, readings(name)))
        assert bool(running) == (name != "engine20.10-v1-stopped.json"), name
        for stats in running:
            assert stats.sample.cpu_s > 0 and stats.sample.memory_bytes > 0, name


@needs_real
def test_the_real_files_right_answers():
    first, second = readings("cgroup1-throttled.stream.ndjson")
    assert second.sample.io_bytes is None
    assert stats_rates(first, second).cpu_cores == pytest.approx(0.091, abs=0.0005)
    assert readings("cgroup1-then-stopped.stream.ndjson")[1] is None
    assert readings("cgroup1-docker17.json")[0].sample.io_bytes == 946_176
    assert readings("engine20.10-v2-stream-false.json")[0].sample.io_bytes == 64 * 2**20
    assert readings("cgroup2-idle.by-id.json")[0].sample.io_bytes is None
    assert readings("cgroup2-ecs-ec2.by-id.json")[1] is None
    bridged, on_host = readings("cgroup1-no-networks-key.by-id.json")
    assert (bridged.sample.net_bytes, on_host.sample.net_bytes) == (11_317, None)
    # The same bytes are listed for a disk and for the volumes on it.
    assert bridged.sample.io_bytes == 790_528
    (podman,) = readings("podman5-cgroup2.json")
    raw = json.loads((REAL / "podman5-cgroup2.json").read_bytes())
    earlier = read_stats({"read": raw["preread"], "cpu_stats": raw["precpu_stats"]})
    assert stats_rates(earlier, podman).cpu_cores == pytest.approx(0.00006, rel=0.03)
    assert podman.sample.io_bytes == 46_378_880
    rates = stats_rates(*readings("engine20.10-v1-stream.ndjson")[:2])
    assert rates.io_bytes_per_s == pytest.approx(8_421_376 / 1.009026)
    with pytest.raises(InvalidInput, match="Windows"):
        readings("windows.json")
