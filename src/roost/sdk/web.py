"""`roost.web`"""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import Any, cast

from roost.model.errors import InvalidInput
from roost.model.settings.options import check_function_name, check_option
from roost.sdk.decorator import function, is_async
from roost.sdk.function import Function

# A WSGI request takes a thread, and an ASGI one only a task.
DEFAULT_CONCURRENCY = {"asgi": 1000, "wsgi": 32}


def web(
    app: Callable[..., Any],
    /,
    *,
    public: bool = False,
    name: str | None = None,
    concurrency: int | None = None,
    **options: Any,
) -> Function[..., Any]:
    """Serve an ASGI or WSGI app at a URL of its own once it is deployed: `api = roost.web(app)`.

    It also takes the options of `@roost.function`, except `schedule`, `batch` and `keep_payloads`.

    public: True serves everyone. Otherwise a request needs a token in its `Roost-Token` header.
    name: Its name within the app. The default is the name of the variable that it is assigned to.
    concurrency: How many requests one worker takes at once. The default is 1,000 for ASGI, and 32
        for WSGI, where each request has a thread.
    """
    if not callable(app) or isinstance(app, type):
        raise InvalidInput(f"roost.web takes an ASGI or WSGI app, not {app!r:.60}")
    if not isinstance(public, bool):
        raise InvalidInput(f"public must be True or False, not {public!r:.60}")
    for option in options.keys() & {"schedule", "batch", "batch_wait_s", "keep_payloads"}:
        raise InvalidInput(f"a web app has no {option}; put that on a function that it calls")
    check_option("concurrency", concurrency)
    interface = _interface_of(app)

    def serve(*args: Any) -> Any:
        return app(*args)

    options["name"] = name or "web"
    made: Function[..., Any] = cast(Any, function)(serve, **options)
    made._local = vars(made)["__wrapped__"] = app
    made._name, made.__doc__ = name or "", None
    made._settings |= {
        "web": interface,
        "public": public,
        "streams": True,
        "concurrency": concurrency or DEFAULT_CONCURRENCY[interface],
    }
    return made


def name_by_variable(app: Function[..., Any]) -> None:
    """Name a web app after its variable, once its module has been imported."""
    variables = vars(sys.modules[app._home]) if app._home in sys.modules else {}
    names = [name for name, value in variables.items() if value is app]
    if not names:
        raise InvalidInput(
            "a web app is named after its variable, so write `api = roost.web(app)` at the top of "
            "a module, or give it name="
        )
    app._name = check_function_name(names[0])


def _interface_of(app: Callable[..., Any]) -> str:
    from roost.sdk.signatures import signature_of

    if is_async(app) or is_async(type(app).__call__):
        return "asgi"
    for interface, count in (("wsgi", 2), ("asgi", 3)):
        try:
            signature_of(app).bind(*[None] * count)
        except (TypeError, ValueError):
            continue
        return interface
    raise InvalidInput(
        f"{app!r:.60} takes neither ASGI's (scope, receive, send) nor WSGI's (environ, "
        "start_response); if it makes the app, call it: roost.web(create_app())"
    )
