"""The ASGI application. The API's routes are found by one dictionary lookup; FastAPI serves only the pages."""

import asyncio
import logging
import threading
from typing import Any

from opwright.core.schema import quote, suggest
from opwright.core.status import Code, OpwrightError, refusal
from opwright.ops.registry import operators
from opwright.runtime.selection import kernels_for
from opwright_service.settings import ServiceSettings
from opwright_service.web import health_routes, model_routes, operator_routes, tensor_routes
from opwright_service.web.exchange import Disconnected, Message, Receive, Reply, Request, Send, error_reply, json_reply
from opwright_service.web.service import Route, Service

log = logging.getLogger("opwright")

ROUTES = [*health_routes.ROUTES, *operator_routes.ROUTES, *tensor_routes.ROUTES, *model_routes.ROUTES]
_NAMED = ("operators", "models")


def _template(path: str) -> tuple[str, str]:
    """The route's path, and the name that stood in it."""
    segments = path.removesuffix("/").split("/", 4)
    if len(segments) < 4 or segments[2] not in _NAMED:
        return "/".join(segments), ""
    name, segments[3] = segments[3], "{name}"
    return "/".join(segments), name


class App:
    def __init__(self, settings: ServiceSettings | None = None) -> None:
        self.service = Service(settings or ServiceSettings())
        self._routes: dict[str, dict[str, Route]] = {}
        for route in ROUTES:
            self._routes.setdefault(route.path, {})[route.method] = route
        self._pages: Any = None
        self._building_pages = asyncio.Lock()
        # Imported here, by one thread: two that import the same modules at once can see them half made.
        kernels_for(next(iter(operators())))

    async def __call__(self, scope: Message, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            await self._live(receive, send)
            return
        template, name = _template(scope["path"].removeprefix(scope.get("root_path", "")))
        if template not in self._routes and not template.startswith("/v1"):
            await (await self._page_app())(scope, receive, send)
            return
        try:
            reply = await self._answer(scope, receive, template, name)
        except Disconnected:
            return
        except OpwrightError as error:
            reply = error_reply(error)
        except MemoryError:
            message = "there is not enough memory for this request"
            reply = error_reply(refusal("memory", "body", message, code=Code.LIMIT_EXCEEDED))
        except Exception as error:
            log.exception("%s %s failed", scope["method"], template)
            message = f"Opwright failed with {type(error).__name__}; the service's log has the details"
            reply = error_reply(refusal("internal", "", message, code=Code.RUNTIME_ERROR))
        await reply.send(send)

    async def _answer(self, scope: Message, receive: Receive, template: str, name: str) -> Reply:
        methods = self._routes.get(template)
        if methods is None:
            message = f"there is no route {quote(scope['path'])}{suggest(template, self._routes)}"
            raise refusal("unknown_route", "path", message, code=Code.NOT_FOUND)
        route = methods.get("GET" if scope["method"] == "HEAD" else scope["method"])
        if route is None:
            allowed = ", ".join(methods)
            error = refusal("method", "method", f"{template} takes {allowed}, not {scope['method']}")
            return json_reply(error.status, 405, [(b"allow", allowed.encode())])
        return await route.handler(self.service, Request(scope, receive, name, route.query))

    async def _page_app(self) -> Any:
        """Built on first use: FastAPI and the document would double the time to start."""

        def build() -> Any:
            from opwright_service.web.pages import pages

            return pages()

        async with self._building_pages:
            self._pages = self._pages or await self.service.work(build)
        return self._pages

    async def _live(self, receive: Receive, send: Send) -> None:
        await receive()
        if self.service.shelf.names():
            threading.Thread(target=self._warm, name="opwright-warm", daemon=True).start()
        else:
            self.service.ready = True
        await send({"type": "lifespan.startup.complete"})
        await receive()
        self.service.close()
        await send({"type": "lifespan.shutdown.complete"})

    def _warm(self) -> None:
        self.service.shelf.warm()
        self.service.ready = True
