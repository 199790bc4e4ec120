"""What a client raises: an `opwright.OpwrightError` of a class for each code. Its `status` says why."""

from opwright.core.status import Code, OpwrightError, SchemaError, Status

__all__ = [
    "InvalidArgumentError",
    "LimitExceededError",
    "MalformedError",
    "NotFoundError",
    "PermissionDeniedError",
    "ServiceError",
    "UnauthenticatedError",
    "UnavailableError",
    "UnsupportedError",
]


class InvalidArgumentError(OpwrightError):
    """A rule is broken, or a file cannot be read."""


class MalformedError(InvalidArgumentError, SchemaError):
    """A document or the query breaks its schema."""


class UnsupportedError(OpwrightError):
    """The call makes sense, but Opwright or the named back end cannot run it."""


class LimitExceededError(OpwrightError):
    """The message names the setting."""


class NotFoundError(OpwrightError):
    """There is no such operator or model."""


class UnauthenticatedError(OpwrightError):
    """The service wants a key, or does not know this one."""


class PermissionDeniedError(OpwrightError):
    """The key may not do this, or the model is read-only."""


class UnavailableError(OpwrightError):
    """No answer came, or the service could not take the request, even when asked again."""


class ServiceError(OpwrightError):
    """A fault in the service; its log has the details."""


_BY_CODE: dict[Code, type[OpwrightError]] = {
    Code.INVALID_ARGUMENT: InvalidArgumentError,
    Code.UNSUPPORTED: UnsupportedError,
    Code.LIMIT_EXCEEDED: LimitExceededError,
    Code.NOT_FOUND: NotFoundError,
    Code.UNAUTHENTICATED: UnauthenticatedError,
    Code.PERMISSION_DENIED: PermissionDeniedError,
    Code.UNAVAILABLE: UnavailableError,
}


def error_for(status: Status, http_status: int) -> OpwrightError:
    return (MalformedError if http_status == 422 else _BY_CODE.get(status.code, ServiceError))(status)
