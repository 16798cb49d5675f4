"""A function whose calls differ is placed by each call's input."""

import json

import pytest

from runtime.support import write_app

pytestmark = pytest.mark.long


def test_small_calls_after_large_ones_run_together(user, gate):
    user.serve("--memory-mb", 600)
    source = """
        @roost.function
        def load(path, gate=None, together=0):
            held = open(path, "rb").read() * 1000
            if gate:
                visit(gate)
                while len(open(gate + ".visits").readlines()) < together:
                    time.sleep(0.01)
            return roost.current_call().id

        def main(gate):
            small, large = os.path.abspath("small"), os.path.abspath("large")
            open(small, "wb").write(b"x" * 10_000)
            open(large, "wb").write(b"x" * 400_000)
            for path in [small] * 6 + [large] * 3:
                load.remote(path)
            # At the large calls' charge only one of these would fit at a time.
            shared = {"gate": gate, "together": 8}
            print(list(load.options(timeout_s=20).map([small] * 8, kwargs=shared))[-1])
    """
    last = user.roost("run", write_app(user, "files", source), gate).stdout.strip()
    said = user.roost("explain", last).stdout
    assert "memory is predicted from the size of the files that args[0] names" in said


def test_a_jobs_long_calls_start_first_and_its_results_keep_their_order(user):
    user.serve()
    source = """
        import json

        @roost.function
        def rest(ms):
            began = time.monotonic()
            time.sleep(ms / 1000)
            return ms, began

        def main():
            for ms in [20, 300] * 4:
                rest.remote(ms)
            for limit in (2, 1):
                print(json.dumps(list(rest.map([20] * 12 + [500], max_concurrency=limit))))
    """
    lines = user.roost("run", write_app(user, "rests", source)).stdout.splitlines()
    for line, place in zip(lines, (range(6), [12]), strict=True):
        results = json.loads(line)
        assert [ms for ms, _ in results] == [20] * 12 + [500]
        assert sorted(results, key=lambda each: each[1]).index(results[-1]) in place
