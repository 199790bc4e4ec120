"""The path operations. Those under /v1, and the probes, make the OpenAPI document."""

from opwright_service.routes import health, inference, models, operators, service_info, tensors

PROTECTED_ROUTERS = (operators.router, models.router, inference.router, tensors.router, service_info.router)
"""The routers that need a key, if the service has keys. The busiest are matched first."""
DOCUMENTED_ROUTERS = (health.router, service_info.router, tensors.router, models.router, operators.router)
