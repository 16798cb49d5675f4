"""A process that a function forks ends as it would in plain Python, and never answers the call."""

APP = """
    import os, sys, roost

    def wait_for_child(how):
        if child := os.fork():
            return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        if how == "raise":
            raise LookupError("the child's own")
        return "the child's answer" if how == "return" else sys.exit(how)

    @roost.function
    def alone(how):
        return wait_for_child(how)

    @roost.function(concurrency=2)
    async def shared(how):
        return wait_for_child(how)

    def main():
        for function in (alone, shared):
            print([function.remote(how) for how in (3, None, "no disk", "raise", "return")])
"""


def test_a_child_has_the_exit_status_that_python_gives(user):
    done = user.roost("run", user.write("app.py", APP))
    assert done.stdout.splitlines() == ["[3, 0, 1, 1, 0]"] * 2
    lines = done.stderr.splitlines()
    assert lines.count("no disk") == lines.count("LookupError: the child's own") == 2
