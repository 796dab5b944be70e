"""Print the API's types for TypeScript, so that the page's check fails when a field changes."""

import json
from typing import get_origin, get_type_hints

from msgspec import inspect as types

from moorage.gateway.api.handlers import LOOKUPS
from moorage.gateway.api.routes import ROUTES
from moorage.gateway.dashboard.handlers import Dashboard
from moorage.gateway.dashboard.picture import Picture, Tile

PLAIN = {
    types.StrType: "string",
    types.BytesType: "string",
    types.DateTimeType: "string",
    types.IntType: "number",
    types.FloatType: "number",
    types.BoolType: "boolean",
    types.NoneType: "null",
    types.RawType: "unknown",
    types.AnyType: "unknown",
}
DASHBOARD_QUERY = "at?: string | number; name?: string; most?: number; "
declared = {}


def spelled(kind):
    match kind:
        case types.StructType(tag=None):
            return declare(kind)
        case types.StructType():
            return "object"  # The page reads no event or reason, only its words.
        case types.UnionType():
            return " | ".join(dict.fromkeys(map(spelled, kind.types)))
        case types.LiteralType():
            return " | ".join(map(json.dumps, kind.values))
        case types.EnumType():
            return " | ".join(json.dumps(each.value) for each in kind.cls)
        case types.CollectionType():
            return f"Array<{spelled(kind.item_type)}>"
        case types.DictType():
            return f"Record<string, {spelled(kind.value_type)}>"
        case types.TupleType():
            return f"[{', '.join(map(spelled, kind.item_types))}]"
        case types.NamedTupleType():
            return f"[{', '.join(f'{each.name}: {spelled(each.type)}' for each in kind.fields)}]"
    return PLAIN[type(kind)]


def fields_of(kind, *, omits_defaults):
    return "".join(
        f"{each.encode_name}{'?' * (omits_defaults and not each.required)}: {spelled(each.type)}; "
        for each in kind.fields
    )


def declare(kind):
    """A generic one is written out, and so is the second of two namesakes."""
    cls = get_origin(kind.cls) or kind.cls
    fields = fields_of(kind, omits_defaults=cls.__struct_config__.omit_defaults)
    if cls is kind.cls and declared.setdefault(cls.__name__, fields) == fields:
        return cls.__name__
    return f"{{ {fields}}}"


def route(request, reply, more=""):
    asked = fields_of(types.type_info(request), omits_defaults=True) if request else ""
    return f"{{ request: {{ {more}{asked}}}; reply: {spelled(types.type_info(reply))} }}"


def routes():
    for path, answer in Dashboard("", None, None).answers().items():
        reply = get_type_hints(getattr(answer, "__wrapped__", answer))["return"]
        yield f"GET {path}", route(None, Picture if reply is bytes else reply, DASHBOARD_QUERY)
    for each in ROUTES:
        name = "name: string; " * each.singles_out
        yield (
            f"{each.method} {each.path}",
            route(each.operation.request, each.operation.reply, name),
        )
    for each in LOOKUPS:
        yield f"GET {each.path}", route(each.query, each.reply)


if __name__ == "__main__":
    declare(types.type_info(Tile))
    table = [f'  "{name}": {what};' for name, what in routes()]
    print("declare namespace api {\ninterface Routes {", *table, "}", sep="\n")
    print(*(f"interface {name} {{ {fields}}}" for name, fields in declared.items()), sep="\n")
    print("}")
