"""Moments in an app's process at which the layers above the SDK have work to do."""

from collections.abc import Callable

# Run once the app's modules are imported, before `setup=`, `main` or any call.
after_import: list[Callable[[], None]] = []
# Run in a worker when a call's function has ended, before its outcome is sent. They do not raise.
after_call: list[Callable[[], None]] = []
