"""From a path, a query, headers and a body to the request that the wire takes."""

import asyncio
from typing import Any, TypeVar

import msgspec
from msgspec import Raw
from msgspec.inspect import CollectionType, DictType, StructType, Type, UnionType, type_info

from moorage.domain.errors import Invalid, quoted
from moorage.domain.names import require_request_id
from moorage.gateway.api.routes import Route
from moorage.gateway.guard import Visit
from moorage.messages.codec import decode, encode, explain

T = TypeVar("T")

_BODY_S = 30


async def request_of(visit: Visit, route: Route) -> object:
    kind = route.operation.request
    given: dict[str, Any] = {name: visit.path_params[name] for name in route.in_path}
    if route.singles_out:
        given = {"names": [given["name"]], "labels": {}}
    if route.operation.is_command and (key := visit.headers.get("idempotency-key")) is not None:
        # The header's specification puts it in quotes, and most programs do not.
        given["request_id"] = key[1:-1] if len(key) > 1 and key[0] == key[-1] == '"' else key
        require_request_id(given["request_id"])
    if route.method != "POST":
        if await _body_of(visit):
            raise Invalid(f"a {route.method} takes no body")
        return query_of(visit, kind, **given)
    if visit.query_params.keys() - ({"project"} & set(kind.__struct_fields__)):
        raise Invalid("a POST takes its fields in the body, and none in the query but `project`")
    if visit.query_params:
        given["project"] = _value("project", visit.query_params.getall("project"), None)
    fields = decode(await _body_of(visit) or b"{}", dict[str, Raw])
    for name in given.keys() & fields.keys():
        if decode(bytes(fields[name]), object) not in (None, given[name]):
            raise _said_twice(name)
    return decode(encode(fields | given), kind)


def query_of(visit: Visit, kind: type[T], /, **given: object) -> T:
    """A list is given by repeating its parameter, and labels as `labels=KEY=VALUE`."""
    described = type_info(kind)
    types = {f.name: f.type for f in described.fields} if isinstance(described, StructType) else {}
    fields = {
        name: _value(name, texts, types.get(name))
        for name, texts in visit.query_params.dict().items()
    }
    for name in given.keys() & fields.keys():
        if fields[name] != given[name]:
            raise _said_twice(name)
    try:
        return msgspec.convert(fields | given, kind, strict=False)
    except msgspec.ValidationError as error:
        raise Invalid(explain(error, kind)) from error


def _value(name: str, texts: list[str], kind: Type | None) -> object:
    match kind.types[0] if isinstance(kind, UnionType) else kind:
        case CollectionType():
            return texts
        case DictType():
            pairs: dict[str, str] = {}
            for text in texts:
                key, equals, value = text.partition("=")
                if not equals or pairs.setdefault(key, value) != value:
                    raise Invalid(f"{name} takes KEY=VALUE, once for a key, not {quoted(text)}")
            return pairs
    if len(texts) > 1:
        raise Invalid(f"the query has {quoted(name)} {len(texts)} times; keep one")
    return texts[0]


async def _body_of(visit: Visit) -> bytes:
    try:
        async with asyncio.timeout(_BODY_S):
            body = await visit.body()
    except TimeoutError as error:
        raise Invalid(f"the body did not arrive within {_BODY_S} s") from error
    # No form can send this type, and a script of another site would first have to ask.
    if body and visit.content_type[0].lower() != "application/json":
        raise Invalid("a body must be JSON, with `Content-Type: application/json`")
    return body


def _said_twice(field: str) -> Invalid:
    other = {"request_id": "Idempotency-Key", "project": "the query"}.get(field, "the path")
    return Invalid(f"{field} contradicts {other}; leave it out")
