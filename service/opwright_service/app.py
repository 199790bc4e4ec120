"""The FastAPI application."""

import gc
import threading
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from fastapi import Depends, FastAPI
from fastapi.middleware import Middleware
from fastapi.middleware.cors import CORSMiddleware

from opwright.ops.registry import operators
from opwright_service.monitoring.logs import flush_log
from opwright_service.routes import PROTECTED_ROUTERS, health, pages
from opwright_service.settings import ServiceSettings
from opwright_service.web.access import SameSiteOnly, key_checker
from opwright_service.web.context import Service, import_kernels
from opwright_service.web.error_handlers import EXCEPTION_HANDLERS, UnexpectedErrors
from opwright_service.web.middleware import CloseUnreadUploads, RequestLog, RouteAliases

_EXPOSED_HEADERS = (
    *("Opwright-Kernel", "Opwright-Outputs", "Opwright-Warnings", "Server-Timing", "Retry-After", "X-Request-Id"),
    *("Content-Disposition", "Inference-Header-Content-Length"),
)


def create_app(settings: ServiceSettings) -> FastAPI:
    operators()  # Imported here, before any other thread runs.
    service = Service(settings)
    cors = Middleware(
        CORSMiddleware,
        allow_origins=settings.origins,
        allow_methods=("GET", "POST", "PUT", "DELETE"),
        allow_headers=["*"],
        allow_private_network=True,
        expose_headers=_EXPOSED_HEADERS,
    )
    middleware = [
        Middleware(RouteAliases),
        Middleware(RequestLog, service.metrics, settings.log_requests),
        Middleware(CloseUnreadUploads),
        *([cors] if settings.origins else []),
        Middleware(UnexpectedErrors),
        Middleware(SameSiteOnly, settings),
    ]
    app = FastAPI(
        openapi_url=None,
        lifespan=_lifespan,
        middleware=middleware,
        exception_handlers=EXCEPTION_HANDLERS,
        telemetry={"tracing": False, "metrics": False, "logs": False},
    )
    app.state.service = service
    for router in PROTECTED_ROUTERS:
        app.include_router(router, dependencies=[Depends(key_checker(settings))] if settings.has_keys else [])
    app.include_router(health.router)
    app.include_router(pages.router)
    pages.mount_assets(app)
    return app


@asynccontextmanager
async def _lifespan(app: FastAPI) -> AsyncIterator[None]:
    service: Service = app.state.service
    service.ready = not service.models.names()
    threading.Thread(target=_warm, args=[service], name="opwright-warm", daemon=True).start()
    yield
    import_kernels()  # The process must not end while a library is half loaded.
    flush_log()  # A worker ends by its signal, and so without the handlers that run at exit.


def _warm(service: Service) -> None:
    import_kernels()
    if gc.get_freeze_count():
        gc.freeze()  # The server froze what was imported before.
    service.models.warm()
    service.metrics.count_compilations()
    service.ready = True
