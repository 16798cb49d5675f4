"""The one place where calls, queues, jobs, workers and nodes change.

`Scheduler.handle` takes events and the time, and returns effects. It does no I/O and reads no
clock, so the controller, the cluster simulator and the fault tests all drive the same code. All
state is in `State`, and the modules here are functions of it.

With one state object nothing has to be wired together, and `invariants.check` sees all of it. Calls
are placed and committed only on `Wake`, so the shell decides how much is batched.
"""
