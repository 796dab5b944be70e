"""The pages of docs/reference that describe the API: over NATS and HTTP, and from Python."""

import ast
import inspect
import re
import textwrap

from moorage import client
from moorage.domain.errors import MoorageError
from moorage.gateway.api.handlers import LOOKUPS
from moorage.gateway.errors import STATUSES
from moorage.messages.events import Event
from moorage.messages.operations import OPERATIONS
from moorage.messages.records import Asked
from tests.manual.markdown import code, link_to, member_docs, page, prose, table
from tests.manual.structs import Types

_STORED = "as [stored](../architecture.md#formats)"
_MEMBERS = {
    "never": "",
    "project": "member",
    "instance": "member, owner",
    "filtered": "member, owner (filtered)",
}


def api():
    types = Types(opaque={Event: _STORED, Asked: _STORED})
    nouns = sorted({verb.partition(".")[0] for verb in OPERATIONS})
    return page(
        "API",
        f"the table of operations, {link_to('shared/moorage/messages/operations')}",
        "A NATS subject is `moorage.CELL.v1.` and the operation. Operators may call every "
        "operation, and every request takes a `request_id`. A filtered answer holds only what the "
        "caller may see, so every user of the role `member` may ask for it. "
        "[Scripts and programs](../programming.md) has the conventions.",
        "## Operations",
        *(part for noun in nouns for part in _operations(noun, types)),
        "## The gateway's own routes",
        table(("HTTP", "Query"), [_lookup(each, types) for each in LOOKUPS]),
        "## Errors",
        table(("Code", "Python", "HTTP", "Safe to retry", "Meaning"), map(_error, STATUSES)),
        "## Types",
        *types.sections(),
    )


def _operations(noun, types):
    rows = [
        (
            code(each.verb),
            "<br>".join(f"{code(route)}: {summary}" for route, summary in each.routes.items()),
            types.name(each.request),
            types.name(each.reply),
            "; ".join(filter(None, ["viewer" * each.for_viewers, _MEMBERS[each.for_members]])),
            "yes" if each.while_paused or not each.is_command else "",
        )
        for verb, each in sorted(OPERATIONS.items())
        if verb.startswith(f"{noun}.")
    ]
    heads = ("Operation", "HTTP", "Request", "Reply", "Also for", "While paused")
    return f"### {noun.capitalize()} operations", table(heads, rows)


def _lookup(lookup, types):
    return f"{code(f'GET {lookup.path}')}: {lookup.summary}", types.name(lookup.query)


def _error(error_code):
    kind = next(each for each in MoorageError.__subclasses__() if each.code == error_code)
    status, retry = str(STATUSES[error_code]), "yes" * kind.retryable
    return code(error_code), code(kind.__name__), status, retry, prose(vars(kind).get("__doc__"))


def python():
    patience = [
        (code(name), f"{getattr(client.Patience(), name):g}", prose(meaning))
        for name, meaning in member_docs(client.Patience).items()
    ]
    return page(
        "Python client",
        link_to("shared/moorage/client"),
        "[Scripts and programs](../programming.md#python) has an example. Requests, replies and "
        "errors are those of [the API](api.md).",
        f"`moorage.client` exports {', '.join(map(code, client.__all__))}.",
        "## Functions",
        _calls([client.connect, client.describe_image]),
        *(
            part
            for kind in (client.Client, client.History, client.Console)
            for part in (f"## {kind.__name__}", prose(kind.__doc__), _calls(_methods(kind)))
        ),
        "## Patience",
        table(("Field", "Default", "Meaning"), patience),
    )


def _methods(kind):
    members = inspect.getmembers(kind, lambda it: callable(it) or isinstance(it, property))
    return [getattr(each, "fget", each) for name, each in members if not name.startswith("_")]


def _calls(functions):
    return table(("Call", "Returns", "Notes"), map(_call, functions))


def _call(function):
    """As it is written in the source, where types have their short names."""
    (node,) = ast.parse(textwrap.dedent(inspect.getsource(function))).body
    arguments = re.sub(r"^self(, )?", "", ast.unparse(node.args))
    returns = code(ast.unparse(node.returns))
    return code(f"{node.name}({arguments})"), returns, prose(function.__doc__)
