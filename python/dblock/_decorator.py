"""Runs a function under a lock, and refuses one whose work would come after the release."""

import functools
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import AbstractAsyncContextManager, AbstractContextManager
from typing import Any

from ._errors import Skipped

_LAZY = (Iterator, AsyncIterator, AbstractContextManager, AbstractAsyncContextManager)
_GENERATOR = "a generator would run after the release: use `with` inside it"


def wrap(lock: Any, function: Callable[..., Any]) -> Callable[..., Any]:
    import inspect

    def yields(function: object) -> bool:
        return inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function)

    if yields(function):
        raise TypeError(_GENERATOR)
    # As under `contextmanager`. Another decorator may run the generator to its end.
    wraps_generator = yields(inspect.unwrap(function))

    def run(*args: object, **kwargs: object) -> object:
        held = None
        try:
            with lock as held:
                result = function(*args, **kwargs)
                if wraps_generator and isinstance(result, _LAZY):
                    raise TypeError(_GENERATOR)
                if inspect.iscoroutine(result):
                    result.close()
                    raise TypeError("a coroutine would run after the release: use `async def`")
                return result
        except Skipped:
            if held is not None:
                raise
        return None

    async def run_async(*args: object, **kwargs: object) -> object:
        held = None
        try:
            async with lock as held:
                return await function(*args, **kwargs)
        except Skipped:
            if held is not None:
                raise
        return None

    return functools.wraps(function)(run_async if inspect.iscoroutinefunction(function) else run)
