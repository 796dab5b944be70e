"""The OpenAPI document, made from the routes and from the types that the wire itself uses."""

from collections import defaultdict
from importlib.metadata import version
from typing import Any, NamedTuple

import msgspec
from msgspec import Struct

from moorage.gateway.api.routes import ROUTES, Route
from moorage.gateway.errors import STATUSES
from moorage.messages.operations import MemberRule, Operation

Json = dict[str, Any]

_SCHEMAS = "#/components/schemas/"
_NAME = {"type": "string", "pattern": "^[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?$"}
_NARROWER = {
    "name": _NAME,
    "user": _NAME,
    "instance": _NAME,
    "volume": {"type": "string", "minLength": 1},
    "digest": {"type": "string", "pattern": "^[0-9a-f]{64}$"},
    "request_id": {"type": "string", "pattern": "^[!-~]{1,128}$"},
}
"""Requests check themselves in code, which their types do not show."""
_MEMBERS: dict[MemberRule, list[str]] = {
    "never": [],
    "project": ["members of the project"],
    "instance": ["members of the project", "the instance's owner"],
    "filtered": ["members, who get only what they may see"],
}
_KEY = {
    "name": "Idempotency-Key",
    "in": "header",
    "description": "The request's id. A repeat gets the first answer, and does nothing twice.",
    "schema": _NARROWER["request_id"],
}
_LAST_EVENT = {
    "name": "Last-Event-ID",
    "in": "header",
    "description": "Go on after this record, whatever `since` says.",
    "schema": {"type": "integer", "minimum": 0},
}


class Error(Struct):
    """Some codes bring further fields."""

    code: str
    message: str
    retryable: bool


class ErrorReply(Struct):
    error: Error


class Lookup(NamedTuple):
    """A GET that the gateway answers itself, from the ledger."""

    path: str
    query: type
    reply: type
    summary: str
    streams: bool = False


def document(lookups: tuple[Lookup, ...], *, with_tokens: bool) -> Json:
    types: list[Any] = [ErrorReply]
    types += (kind for r in ROUTES for kind in (r.operation.request, r.operation.reply))
    types += (kind for each in lookups for kind in (each.query, each.reply))
    references, schemas = msgspec.json.schema_components(types, ref_template=_SCHEMAS + "{name}")
    refs = dict(zip(types, references, strict=True))

    def schema(kind: type) -> Json:
        return dict(schemas[refs[kind]["$ref"].removeprefix(_SCHEMAS)])

    paths: defaultdict[str, Json] = defaultdict(dict)
    for route in ROUTES:
        paths[route.path][route.method.lower()] = {
            **_operation(route.path, _id_of(route), route.summary, refs[route.operation.reply]),
            "description": _who_may(route.operation),
            **_inputs(route, schema(route.operation.request)),
        }
    for each in lookups:
        name = each.path.removeprefix("/v1/")
        paths[each.path]["get"] = _operation(each.path, name, each.summary, refs[each.reply]) | {
            "parameters": _in_query(schema(each.query)) + [_LAST_EVENT] * each.streams
        }
        if each.streams:
            paths[each.path]["get"]["responses"]["200"] = _stream_of(refs[each.reply])
    return {
        "openapi": "3.1.0",
        "info": {"title": "Moorage", "version": version("moorage")},
        "paths": paths,
        "components": {
            "schemas": schemas,
            "responses": _errors(refs[ErrorReply]),
            "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}},
        },
        "security": [{"token": []}] * with_tokens,
    }


def _who_may(operation: Operation[Any, Any]) -> str:
    roles = ["operators", *["viewers"] * operation.for_viewers, *_MEMBERS[operation.for_members]]
    return f"For {', '.join(roles)}."


def _id_of(route: Route) -> str:
    return route.operation.verb + "-several" * (":" in route.path)


def _operation(path: str, id: str, summary: str, reply: Json) -> Json:
    errors = {str(n): {"$ref": f"#/components/responses/{n}"} for n in _codes_by_status()}
    return {
        "operationId": id,
        "summary": summary,
        "tags": [path.split("/")[2].partition(":")[0]],
        "responses": {"200": {"description": "The reply.", **_content(reply)}, **errors},
    }


def _inputs(route: Route, request: Json) -> Json:
    parameters = [
        {"name": name, "in": "path", "required": True, "schema": _NARROWER[name]}
        for name in route.in_path
    ] + [_KEY] * route.operation.is_command
    taken = {*route.in_path, *(("names", "labels") if route.singles_out else ())}
    if route.method != "POST":
        taken.add("request_id")
    rest = request | {
        "properties": {
            k: _NARROWER.get(k, v) for k, v in request["properties"].items() if k not in taken
        },
        "required": [name for name in request["required"] if name not in taken],
    }
    if route.method != "POST":
        return {"parameters": parameters + _in_query(rest)}
    if "project" in rest["properties"]:
        parameters.append({"name": "project", "in": "query", "required": False, "schema": _NAME})
    body = {"required": bool(rest["required"]), **_content(rest, route.operation.example)}
    return {"parameters": parameters, "requestBody": body}


def _in_query(fields: Json) -> list[Json]:
    def as_text(field: Json) -> Json:
        if field.get("type") == "object":
            return {"type": "array", "items": {"type": "string", "pattern": "="}}
        return next((each for each in field.get("anyOf", ()) if each != {"type": "null"}), field)

    return [
        {"name": name, "in": "query", "required": name in fields["required"], "schema": as_text(f)}
        for name, f in fields["properties"].items()
    ]


def _stream_of(data: Json) -> Json:
    description = (
        f"Server-sent events. Each has a record's number as its id, and as its data {data['$ref']}."
    )
    return {"description": description, "content": {"text/event-stream": {}}}


def _errors(body: Json) -> Json:
    return {
        str(status): {"description": f"The code is {' or '.join(codes)}.", **_content(body)}
        for status, codes in _codes_by_status().items()
    }


def _codes_by_status() -> dict[int, list[str]]:
    codes = {401: ["forbidden"]}
    for code, status in STATUSES.items():
        codes.setdefault(status, []).append(code)
    return dict(sorted(codes.items()))


def _content(schema: Json, example: object = None) -> Json:
    shown = {"example": example} if example else {}
    return {"content": {"application/json": {"schema": schema, **shown}}}
