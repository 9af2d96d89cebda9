"""`rerail.wrap`, which guards a client in its own process."""

import copy
import inspect
import sys
from types import ModuleType
from typing import Any, TypeVar, cast

from rerail.embed.reporting import OnIncident
from rerail.embed.transport import GuardedTransport
from rerail.guard.guard import Guard
from rerail.guard.options import Options, parse

_SDKS = {"openai": ("OpenAI", "AsyncOpenAI"), "anthropic": ("Anthropic", "AsyncAnthropic")}
_HTTP_LIBRARIES = dict.fromkeys(("httpx", "httpx2"), ("Client", "AsyncClient"))

T = TypeVar("T")


def wrap(client: T, *, on_incident: OnIncident | None = None, **options: Any) -> T:
    """Returns a client of the same type and with the same settings, whose replies are guarded.

    The original stays as it was, and the two share their connections.

    Args:
        client: An `OpenAI`, `AsyncOpenAI`, `Anthropic` or `AsyncAnthropic` client, or a `Client` or `AsyncClient`
            of httpx or httpx2.
        on_incident: Called with each `Incident` when its reply ends. With an async client it may be async too.
        **options: The guard's options, such as `mode="stop"` or `max_reasoning=8000`.

    Raises:
        TypeError: The client is of another type.
        ValueError: An option is unknown or has a bad value.
    """
    is_sdk = _library_of(client, _SDKS) is not None
    http = cast(Any, client)._client if is_sdk else client
    library = _library_of(http, _HTTP_LIBRARIES)
    if library is None:
        raise TypeError(
            "rerail.wrap takes an OpenAI, AsyncOpenAI, Anthropic or AsyncAnthropic client, or a Client or AsyncClient "
            f"of httpx or httpx2, and not {type(client).__name__}. To guard a framework, wrap its HTTP client."
        )
    if on_incident is not None and not callable(on_incident):
        raise TypeError(f"on_incident must be a function, and not {type(on_incident).__name__}.")
    if inspect.iscoroutinefunction(on_incident) and not isinstance(http, library.AsyncClient):
        raise TypeError("on_incident can be async only for an async client.")
    guard = Guard(parse(options, Options, "the options of rerail.wrap"))
    guarded = _with_guard(http, library, guard, on_incident)
    return cast(T, cast(Any, client).copy(http_client=guarded) if is_sdk else guarded)


def _library_of(client: object, libraries: dict[str, tuple[str, str]]) -> ModuleType | None:
    """Finds the library that a client is from. It imports none, since the client's own has been imported."""
    for name, classes in libraries.items():
        library = sys.modules.get(name)
        if library and isinstance(client, tuple(getattr(library, each) for each in classes)):
            return library
    return None


def _with_guard(http: Any, library: ModuleType, guard: Guard, on_incident: OnIncident | None) -> Any:
    """Copies an HTTP client, and puts the guard before its transports. httpx has no public way to do that."""
    guarded = copy.copy(http)
    guarded._headers, guarded.cookies, guarded.event_hooks = http.headers.copy(), http.cookies, http.event_hooks
    if not http.is_closed:
        guarded._state = type(http._state).UNOPENED
    unguarded = http._transport.client if isinstance(http._transport, GuardedTransport) else http
    guarded._transport, guarded._mounts = GuardedTransport(unguarded, library, guard, on_incident), {}
    return guarded
