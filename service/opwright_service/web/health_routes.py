"""Probes and metrics, which never wait for a worker."""

from opwright.core.status import Code, Status
from opwright_service.monitoring.metrics import CONTENT_TYPE
from opwright_service.web.exchange import Reply, Request, json_reply
from opwright_service.web.service import Route, Service

_ALIVE = json_reply(Status(ok=True, code=Code.OK, description="alive"))
_READY = json_reply(Status(ok=True, code=Code.OK, description="ready"))
_LOADING = json_reply(
    Status(ok=False, code=Code.UNAVAILABLE, description="models are loading"), 503, [(b"retry-after", b"1")]
)


async def health(service: Service, request: Request) -> Reply:
    return _ALIVE


async def readiness(service: Service, request: Request) -> Reply:
    return _READY if service.ready else _LOADING


async def metrics(service: Service, request: Request) -> Reply:
    return Reply([service.metrics.text()], [(b"content-type", CONTENT_TYPE)])


METRICS = Route("GET", "/metrics", metrics)
ROUTES = [Route("GET", "/healthz", health), Route("GET", "/readyz", readiness)]
