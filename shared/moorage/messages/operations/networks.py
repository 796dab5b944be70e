"""Operations on networks."""

from moorage.messages import commands, queries
from moorage.messages.operations.base import Operation
from moorage.messages.replies import Recorded
from moorage.messages.views import NetworkView, Page

CREATE_NETWORK = Operation(
    "network.create",
    "scheduler",
    commands.CreateNetwork,
    Recorded,
    {"POST /v1/networks": "Give a network a subnet"},
    example={"name": "lab", "subnet": "10.0.8.0/24", "gateway": "10.0.8.1"},
)
DELETE_NETWORK = Operation(
    "network.delete",
    "scheduler",
    commands.DeleteNetwork,
    Recorded,
    {"DELETE /v1/networks/{name}": "Take a network's subnet away"},
)
SHOW_NETWORK = Operation(
    "network.show",
    "scheduler",
    queries.Show,
    NetworkView,
    {"GET /v1/networks/{name}": "Show a network, and who has its addresses"},
    for_viewers=True,
    for_members="filtered",
)
LIST_NETWORKS = Operation(
    "network.list",
    "scheduler",
    queries.ListQuery,
    Page[NetworkView],
    {"GET /v1/networks": "List the networks that have subnets"},
    for_viewers=True,
    for_members="filtered",
)
