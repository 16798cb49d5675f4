"""The rest between a call's attempts."""

from itertools import pairwise

import pytest

from harness import wait_for
from runtime.support import cancel, deploy_app, failure, spawn_with


@pytest.fixture(scope="module")
def flaky(server):
    deploy_app(
        server,
        "app",
        """
        @roost.function(retries=2, retry_backoff_s=0.1, max_workers=1)
        def fail(path):
            with open(path, "a") as times:
                print(time.monotonic(), file=times)
            raise OSError("not yet")
        """,
    )
    return server


def test_attempts_are_apart_by_a_rest_that_doubles(flaky, tmp_path):
    record = flaky.call("app.fail", path=str(tmp_path / "times"))
    assert (failure(record)["message"], record["attempts"]) == ("not yet", 3)
    times_s = map(float, (tmp_path / "times").read_text().split())
    first_s, second_s = (after - before for before, after in pairwise(times_s))
    # The loop's timers count whole milliseconds.
    assert first_s > 0.098 and second_s > 0.198


def test_a_resting_call_holds_no_worker_and_can_be_cancelled(flaky, tmp_path):
    path = tmp_path / "times"
    call = spawn_with(flaky, "app.fail", {"retry_backoff_s": 3600}, path=str(path))
    wait_for(lambda: path.exists() and flaky.get(f"/v1/calls/{call}")["status"] == "queued")
    other = spawn_with(flaky, "app.fail", {"retries": 0}, path=str(tmp_path / "other"))
    assert failure(flaky.final(other))["message"] == "not yet"
    record = cancel(flaky, call)
    assert (record["status"], record["attempts"]) == ("cancelled", 1)
