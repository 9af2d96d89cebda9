"""Renders a chat template as `transformers` does. It came with a download, so it runs in Jinja's sandbox."""

import json
import re
from datetime import datetime
from functools import lru_cache
from typing import Any, NoReturn

from jinja2 import Template, TemplateError
from jinja2.runtime import Context
from jinja2.sandbox import ImmutableSandboxedEnvironment

from rerail.guard.wire.events import Json

_GENERATION_TAG = re.compile(r"(\{%-?\s*(?:end)?)generation\b")  # marks text for training, and changes nothing
_MOST_CALLS, _LARGEST_FACTOR = 20_000, 10_000


class _Sandbox(ImmutableSandboxedEnvironment):
    """Adds limits on calls and on multiplication to Jinja's sandbox, which only limits what a template can access."""

    intercepted_binops = frozenset(("*", "**"))
    calls = 0

    def call(self, context: Context, function: Any, /, *arguments: Any, **keywords: Any) -> Any:
        self.calls += 1
        if self.calls > _MOST_CALLS:
            _refuse("it does not end")
        return super().call(context, function, *arguments, **keywords)

    def call_binop(self, context: Context, operator: str, left: Any, right: Any) -> Any:
        if any(abs(len(side) if isinstance(side, str | list) else side) > _LARGEST_FACTOR for side in (left, right)):
            _refuse("it multiplies by too large a number")
        return super().call_binop(context, operator, left, right)


def _refuse(reason: str) -> NoReturn:
    raise TemplateError(reason)


_sandbox = _Sandbox(trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"])
_sandbox.globals |= {"raise_exception": _refuse, "strftime_now": lambda format: datetime.now().strftime(format)}
_sandbox.filters["tojson"] = lambda value, **options: json.dumps(value, **{"ensure_ascii": False} | options)


@lru_cache(maxsize=8)
def _compiled(source: str) -> Template:
    return _sandbox.from_string(_GENERATION_TAG.sub(r"\1with", source))


def render(source: str, variables: Json) -> str:
    _sandbox.calls = 0
    try:
        return _compiled(source).render(variables)
    except Exception as error:  # a template can raise whatever Python can
        raise TemplateError(str(error) or type(error).__name__) from None
