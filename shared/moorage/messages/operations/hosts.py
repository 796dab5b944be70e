"""Operations on hosts."""

from moorage.messages import commands, queries
from moorage.messages.operations.base import Operation
from moorage.messages.replies import Rebalanced, Recorded
from moorage.messages.views import DrainPlan, HostView, Page

CORDON_HOST = Operation(
    "host.cordon",
    "supervisor",
    commands.CordonHost,
    Recorded,
    {"POST /v1/hosts/{name}/cordon": "Place nothing new on it, or on one card"},
    while_paused=True,
)
UNCORDON_HOST = Operation(
    "host.uncordon",
    "supervisor",
    commands.UncordonHost,
    Recorded,
    {"POST /v1/hosts/{name}/uncordon": "Use it again"},
    while_paused=True,
)
DRAIN_HOST = Operation(
    "host.drain",
    "scheduler",
    commands.DrainHost,
    Recorded,
    {"POST /v1/hosts/{name}/drain": "Move its instances away"},
)
MAINTAIN_HOST = Operation(
    "host.maintain",
    "scheduler",
    commands.MaintainHost,
    Recorded,
    {"POST /v1/hosts/{name}/maintain": "Stop its guests in place, or start them again"},
)
REBALANCE = Operation(
    "host.rebalance",
    "scheduler",
    commands.Rebalance,
    Rebalanced,
    {"POST /v1/hosts:rebalance": "Move instances to free whole cards, or room for a profile"},
)
PLAN_DRAIN = Operation(
    "host.plan-drain",
    "scheduler",
    queries.Show,
    DrainPlan,
    {"GET /v1/hosts/{name}/drain": "Say what a drain would do"},
    for_viewers=True,
)
FENCE_HOST = Operation(
    "host.fence",
    "supervisor",
    commands.FenceHost,
    Recorded,
    {"POST /v1/hosts/{name}/fence": "Power it off, or attest that it is off"},
    while_paused=True,
)
REBIND_HOST = Operation(
    "host.rebind",
    "supervisor",
    commands.RebindHost,
    Recorded,
    {"POST /v1/hosts/{name}/rebind": "Let the other machine that claims to be it take its place"},
    while_paused=True,
)
REMOVE_HOST = Operation(
    "host.remove",
    "supervisor",
    commands.RemoveHost,
    Recorded,
    {"DELETE /v1/hosts/{name}": "Remove a host"},
    while_paused=True,
)
SHOW_HOST = Operation(
    "host.show",
    "supervisor",
    queries.Show,
    HostView,
    {"GET /v1/hosts/{name}": "Show a host"},
    for_viewers=True,
    for_members="filtered",
)
LIST_HOSTS = Operation(
    "host.list",
    "supervisor",
    queries.ListQuery,
    Page[HostView],
    {"GET /v1/hosts": "List hosts"},
    for_viewers=True,
    for_members="filtered",
)
