"""What people read: the OpenAPI document and its viewer, with every script served from here."""

from fastapi import FastAPI
from fastapi_offline import FastAPIOffline

from opwright_service.openapi.document import openapi_document


def pages() -> FastAPI:
    # With hundreds of paths an open list is unusable, and the validator's badge would call out to the internet.
    viewer = {"docExpansion": "none", "filter": True, "defaultModelsExpandDepth": 0, "validatorUrl": None}
    app = FastAPIOffline(title="Opwright", redoc_url=None, swagger_ui_parameters=viewer)
    app.openapi_schema = document = openapi_document()
    app.openapi = lambda: document  # type: ignore[method-assign]
    return app
