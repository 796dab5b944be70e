"""The pages of docs/reference that describe the command line, the files and the limits."""

import ast
import re

from moorage.agent.config import AgentConfig
from moorage.cli.commands.apply import file as cell_file
from moorage.cli.settings import Settings
from moorage.cli.stated_images import StatedImage
from moorage.client import CreateInstances, CreateNetwork, CreateVolume
from moorage.domain import limits
from moorage.messages.commands import CreateProject
from moorage.simulation.fleet_file import FleetFile
from moorage.supervisor.fence_agents import FencingSettings
from tests.manual import commands
from tests.manual.markdown import ROOT, code, link_to, member_docs, page, prose, table
from tests.manual.structs import Types, doc_of

_EVERYWHERE = "For every command"
_WAITING = "Waiting"
_UNITS = {"BYTES": "bytes", "CHARS": "characters", "DIGITS": "digits", "S": "s", "MIB": "MiB"}
_APPLIED_AS = {
    "projects": CreateProject,
    "networks": CreateNetwork,
    "images": StatedImage,
    "volumes": CreateVolume,
    "instances": CreateInstances,
}
_METRICS_OF = {
    "Every process": ["shared/moorage/runtime/vitals.py"],
    "Services": [
        "shared/moorage/runtime/metrics.py",
        "shared/moorage/runtime/sharing_metrics.py",
        "services/moorage/supervisor/fence_checks.py",
    ],
    "Agents": ["services/moorage/agent/link/loads.py"],
    "Gateways": ["services/moorage/gateway/metrics.py"],
}


def cli():
    root, *pages = commands.pages()
    waiting = dict(row for each in pages for row in each.sections.get(_WAITING, ()))
    branches = [
        (f"[`{name}`](#{name})", prose(meaning))
        for heading, rows in root.sections.items()
        if heading != _EVERYWHERE
        for name, meaning in rows
    ]
    return page(
        "Commands",
        "the commands' docstrings, as `--help` is",
        "[Scripts and programs](../programming.md) has the conventions, and the exit statuses.",
        table(("Command", "Purpose"), branches),
        f"## {_EVERYWHERE}",
        _flags(root.sections[_EVERYWHERE]),
        f"## {_WAITING}",
        _flags(waiting.items()),
        *(part for each in pages for part in _command(each)),
    )


def _command(help):
    yield f"{'##' if len(help.words) == 1 else '###'} {' '.join(help.words)}"
    yield code(help.usage.removeprefix("Usage: "))
    yield from map(prose, help.description.split("\n\n"))
    shared = ("Commands", _EVERYWHERE, _WAITING)
    own = [row for heading, rows in help.sections.items() if heading not in shared for row in rows]
    if rows := [(label, meaning) for label, meaning in own if meaning or label.startswith("-")]:
        yield _flags(rows)
    if waits := [code(label.split()[0]) for label, _ in help.sections.get(_WAITING, ())]:
        yield f"For [waiting](#waiting): {', '.join(waits)}."


def _flags(rows):
    return table(("Argument", "Meaning"), [(code(label), prose(text)) for label, text in rows])


def files():
    types = Types()
    return page(
        "Files",
        "the structs that read each file",
        "Each file is YAML or JSON. A mistake or an unknown key is reported with its line.",
        "## Settings",
        "This is `MOORAGE_CONFIG`, or else `moorage/config.yaml` in `XDG_CONFIG_HOME` "
        "(`~/.config`). A flag beats a variable, which beats the file.",
        types.fields(Settings),
        "## The agent's file",
        "This is the agent's `--config`, or else `/etc/moorage/agent.yaml`. Restart the agent "
        f"after a change, which touches no guest. {link_to('deploy/agent.yaml')} is an example.",
        types.fields(AgentConfig),
        "## The fencing file",
        "For `serve supervisor --fencing`. [A host has died](../guides/dead-host.md) has an "
        "example.",
        types.fields(FencingSettings),
        "## Fleet files",
        "For `dev`, `plan` and `simulate`. [Try it](../guides/try-it.md) has an example. A key "
        "that is not explained here means the same as in the agent's file.",
        types.fields(FleetFile),
        "## The file of apply",
        "It has a `name`, and any of these lists. [The cell as a file](../apply.md) has an "
        "example. A key that ends in `_mib` is a number; without that ending it takes a unit.",
        *(part for key in cell_file._LISTS for part in _applied(key, types)),
        "## Entries",
        *types.sections(),
    )


def _applied(key, types):
    request = _APPLIED_AS[key]
    rows = [
        (code(name), types.name(kind).removesuffix(" or null"), prose(doc_of(request, name)))
        for name, kind in cell_file._LISTS[key].__annotations__.items()
        if name not in ("request_id", "dry_run")
    ]
    return f"### {key}", table(("Field", "Type", "Meaning"), rows)


def stated_limits():
    docs = member_docs(limits)
    rows = [
        (prose(docs[name]), _bound(name, value))
        for name, value in vars(limits).items()
        if name.startswith(("MAX_", "MIN_"))
    ]
    return page(
        "Limits",
        link_to("shared/moorage/domain/limits.py"),
        "A command or a report that is past a limit is `invalid`, and nothing of it is recorded. "
        "A ledger of an earlier release that holds more is still served. "
        "[Scripts and programs](../programming.md#other-limits) has the other limits.",
        table(("What", "Limit"), rows),
    )


def _bound(name, value):
    unit = _UNITS.get(name.rpartition("_")[2], "")
    while unit in ("bytes", "KiB") and value % 1024 == 0:
        value, unit = value // 1024, "KiB" if unit == "bytes" else "MiB"
    return f"{'at least ' if name.startswith('MIN_') else ''}{value:,} {unit}".strip()


def metrics():
    parts = []
    for heading, paths in _METRICS_OF.items():
        rows = [row for path in paths for row in _metrics_in(path)]
        parts += [f"## {heading}", table(("Metric", "Type", "Labels", "Meaning"), rows)]
    return page(
        "Metrics",
        "the metrics' definitions",
        "[Operating a cell](../operating.md#health-and-metrics) says how to scrape them. Of the "
        "services' metrics, only supervisors have those from `moorage_hosts` on.",
        *parts,
    )


def _metrics_in(path):
    """From the source, since some metrics exist only while there is something to measure."""
    tree = ast.parse((ROOT / path).read_text())
    for call in sorted(_definitions(tree), key=lambda call: call.lineno):
        name, meaning = (each.value for each in call.args[:2])
        maker = ast.unparse(call.func)
        kind = next((k for k in ("counter", "histogram") if k in maker.lower()), "gauge")
        labels = next((each.value for each in call.keywords if each.arg == "labels"), None)
        if labels is None and not maker.endswith("Family"):
            labels = call.args[2] if call.args[2:] else None
        names = ", ".join(map(code, _texts_of(labels, tree)))
        yield code(name + "_total" * (kind == "counter")), kind, names, prose(meaning)


def _definitions(tree):
    for node in ast.walk(tree):
        match node:
            case ast.Call(args=[ast.Constant(str(name)), ast.Constant(str()), *_]):
                if name.startswith("moorage_"):
                    yield node


def _texts_of(node, tree):
    """The strings in an expression, or in the assignment to the variable that it is."""
    if isinstance(node, ast.Name):
        assignments = (each for each in ast.walk(tree) if isinstance(each, ast.Assign))
        node = next(
            a.value for a in assignments if node.id in ast.unparse(a.targets[0]).split()[-1]
        )
    return re.findall(r"'(\w+)'", ast.unparse(node)) if node else []
