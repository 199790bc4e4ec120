"""The library's verbs, on a service: `Client`, and `AsyncClient` for asyncio."""

import asyncio
import functools
from collections.abc import Callable, Coroutine
from inspect import Parameter, signature
from typing import Any, Concatenate, ParamSpec, Self

import httpx

from opwright.core.status import OpwrightError
from opwright_service.client import verbs
from opwright_service.client.bodies import file_body, form_body, inputs_body
from opwright_service.client.transport import RETRIES, TIMEOUT, URL, connect, http_options, send, send_async
from opwright_service.client.verbs import Exchange, Result, outputs_of

__all__ = ["AsyncClient", "Client", "connect", "file_body", "form_body", "inputs_body", "outputs_of", "send"]

Arguments = ParamSpec("Arguments")


def _name_after(verb: Callable[..., Any], method: Any) -> None:
    """So that `help` shows the verb's own parameters and text."""
    functools.update_wrapper(method, verb, ("__name__", "__doc__"))
    parameters = [Parameter("self", Parameter.POSITIONAL_ONLY), *signature(verb).parameters.values()]
    method.__signature__ = signature(lambda: None).replace(parameters=parameters)


def _blocking(verb: Callable[Arguments, Exchange[Result]]) -> Callable[Concatenate["Client", Arguments], Result]:
    def method(client: "Client", /, *arguments: Arguments.args, **keywords: Arguments.kwargs) -> Result:
        asked = verb(*arguments, **keywords)
        try:
            response = send(client._http, asked.method, asked.path, client._retries, params=asked.query, **asked.body)
        except OpwrightError as error:
            return asked.recover(error)
        return asked.read(response)

    _name_after(verb, method)
    return method


def _awaited(
    verb: Callable[Arguments, Exchange[Result]],
) -> Callable[Concatenate["AsyncClient", Arguments], Coroutine[Any, Any, Result]]:
    async def method(client: "AsyncClient", /, *arguments: Arguments.args, **keywords: Arguments.kwargs) -> Result:
        # A verb may read files, which must not hold up the loop.
        asked = await asyncio.to_thread(verb, *arguments, **keywords)
        try:
            response = await send_async(
                client._http, asked.method, asked.path, client._retries, params=asked.query, **asked.body
            )
        except OpwrightError as error:
            return asked.recover(error)
        return asked.read(response)

    _name_after(verb, method)
    return method


class Client:
    """A connection to a service. Refusals are raised as the classes in `opwright_service.errors`.

    `api_key` defaults to OPWRIGHT_API_KEY. A request is sent up to `retries` more times: after a lost connection,
    and after a 503 that says when. `options` go to `httpx.Client`.

    with Client("http://127.0.0.1:8000") as client:
        pooled = client.compute("pool2d", {"params": {"kind": "max", "window": 2}}, input=x)
    """

    def __init__(
        self,
        url: str = URL,
        *,
        timeout: float | None = TIMEOUT,
        api_key: str | None = None,
        retries: int = RETRIES,
        **options: Any,
    ) -> None:
        self._http = connect(url, timeout, api_key, **options)
        self._retries = retries

    def close(self) -> None:
        self._http.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *details: object) -> None:
        self.close()

    operators = _blocking(verbs.operators)
    backends = _blocking(verbs.backends)
    validate = _blocking(verbs.validate)
    compute = _blocking(verbs.compute)
    explain = _blocking(verbs.explain)
    explain_model = _blocking(verbs.explain_model)
    cases = _blocking(verbs.cases)
    describe = _blocking(verbs.describe)
    inspect = _blocking(verbs.inspect)
    validate_graph = _blocking(verbs.validate_graph)
    models = _blocking(verbs.models)
    get_model = _blocking(verbs.get_model)
    put_model = _blocking(verbs.put_model)
    delete_model = _blocking(verbs.delete_model)
    run = _blocking(verbs.run)
    top = _blocking(verbs.top)
    profile = _blocking(verbs.profile)
    compare = _blocking(verbs.compare)


class AsyncClient:
    """`Client` for asyncio: the same arguments and verbs, each awaited."""

    def __init__(
        self,
        url: str = URL,
        *,
        timeout: float | None = TIMEOUT,
        api_key: str | None = None,
        retries: int = RETRIES,
        **options: Any,
    ) -> None:
        self._http = httpx.AsyncClient(**http_options(url, timeout, api_key, options))
        self._retries = retries

    async def close(self) -> None:
        await self._http.aclose()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *details: object) -> None:
        await self.close()

    operators = _awaited(verbs.operators)
    backends = _awaited(verbs.backends)
    validate = _awaited(verbs.validate)
    compute = _awaited(verbs.compute)
    explain = _awaited(verbs.explain)
    explain_model = _awaited(verbs.explain_model)
    cases = _awaited(verbs.cases)
    describe = _awaited(verbs.describe)
    inspect = _awaited(verbs.inspect)
    validate_graph = _awaited(verbs.validate_graph)
    models = _awaited(verbs.models)
    get_model = _awaited(verbs.get_model)
    put_model = _awaited(verbs.put_model)
    delete_model = _awaited(verbs.delete_model)
    run = _awaited(verbs.run)
    top = _awaited(verbs.top)
    profile = _awaited(verbs.profile)
    compare = _awaited(verbs.compare)
