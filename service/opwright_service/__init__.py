"""Opwright over HTTP: the service, its client and the command line."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from opwright_service.client import AsyncClient, Client

__all__ = ["AsyncClient", "Client"]


def __getattr__(name: str) -> Any:
    # The server has no use for httpx, and starts sooner without it.
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from opwright_service import client

    return getattr(client, name)
