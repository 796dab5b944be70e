"""Every error as the wire's body, under a fitting status."""

import structlog
from litestar import Response
from litestar.exceptions import HTTPException

from moorage.domain.errors import Forbidden, Internal, Invalid, MoorageError, NotFound
from moorage.domain.limits import MAX_MESSAGE_BYTES
from moorage.messages.codec import encode_error

STATUSES = {
    "invalid": 400,
    "forbidden": 403,
    "not_found": 404,
    "conflict": 409,
    "no_capacity": 409,
    "over_quota": 409,
    "undecided": 409,
    "internal": 500,
    "failed": 502,
    "busy": 503,
    "unavailable": 503,
    "outcome_unknown": 504,
}

log = structlog.get_logger()


class Unauthenticated(Forbidden):
    """A token would help."""


def response_to(raised: Exception) -> Response[bytes]:
    error = error_of(raised)
    status, headers = STATUSES[error.code], {"Retry-After": "1"} if error.retryable else {}
    if isinstance(raised, Unauthenticated):
        status, headers = 401, {"WWW-Authenticate": 'Bearer realm="moorage"'}
    elif isinstance(raised, HTTPException) and raised.status_code == 405:
        status, headers = 405, raised.headers or {}
    return Response(
        encode_error(error), status_code=status, headers=headers, media_type="application/json"
    )


def error_of(raised: Exception) -> MoorageError:
    match raised:
        case MoorageError():
            return raised
        case HTTPException(status_code=404):
            return NotFound("there is nothing at this path; /openapi.json lists what there is")
        case HTTPException(status_code=405):
            return Invalid("this path does not take this method; see /openapi.json")
        case HTTPException(status_code=413):
            return Invalid(
                f"the body is past the limit of {MAX_MESSAGE_BYTES // 1024} KiB a message; "
                "ask for less at a time"
            )
        case HTTPException(status_code=status, detail=detail) if status < 500:
            return Invalid(detail)
    log.error("failed on a request", exc_info=raised)
    return Internal("a bug: see the gateway's log")
