"""The back ends and their devices."""

from opwright_service.backends import backend_list
from opwright_service.web.exchange import Reply, Request, json_reply
from opwright_service.web.service import Route, Service


async def list_backends(service: Service, request: Request) -> Reply:
    return await service.work(lambda: json_reply(backend_list()))


ROUTES = [Route("GET", "/v1/backends", list_backends)]
