"""Which method and path stands for which of the cell's commands and queries."""

import re
from dataclasses import dataclass
from typing import Any, Literal

from moorage.messages import history as h
from moorage.messages import subjects as s
from moorage.messages.commands import Command
from moorage.messages.subjects import Endpoint

Method = Literal["GET", "POST", "DELETE"]


@dataclass(frozen=True)
class Route:
    """A request's fields come from the path, and from the body of a POST or else the query."""

    method: Method
    path: str
    endpoint: Endpoint[Any, Any]
    summary: str
    for_viewers: bool = False
    example: object = None

    @property
    def in_path(self) -> list[str]:
        return re.findall(r"\{(\w+)\}", self.path)

    @property
    def changes(self) -> bool:
        return issubclass(self.endpoint.request, Command)

    @property
    def singles_out(self) -> bool:
        """The path names one instance, for a command that takes `names` or `labels`."""
        return bool(self.in_path) and "names" in self.endpoint.request.__struct_fields__


def _view(path: str, endpoint: Endpoint[Any, Any], summary: str) -> Route:
    return Route("GET", path, endpoint, summary, for_viewers=True)


_INSTANCE = "/v1/instances/{name}"
_VOLUME = "/v1/volumes/{volume}"
_HOST = "/v1/hosts/{name}"
_WEB = {"name": "web", "count": 2, "vcpus": 2, "memory_mib": 4096, "gpus": [{"profile": "T4-4Q"}]}
_DATA = {"name": "data", "size_mib": 10240}

ROUTES = (
    _view("/v1/instances", s.LIST_INSTANCES, "List instances"),
    Route(
        "POST", "/v1/instances", s.CREATE_INSTANCES, "Create an instance or a batch", example=_WEB
    ),
    _view(_INSTANCE, s.SHOW_INSTANCE, "Show an instance"),
    Route("DELETE", _INSTANCE, s.DELETE_INSTANCES, "Delete an instance"),
    _view(f"{_INSTANCE}/logs", s.READ_CONSOLE, "Read its serial console"),
    Route("POST", f"{_INSTANCE}/start", s.START_INSTANCES, "Start it"),
    Route("POST", f"{_INSTANCE}/stop", s.STOP_INSTANCES, "Stop it"),
    Route("POST", f"{_INSTANCE}/reboot", s.REBOOT_INSTANCES, "Reboot it"),
    Route("POST", f"{_INSTANCE}/resize", s.RESIZE_INSTANCE, "Change its vCPUs, memory or GPUs"),
    Route("POST", f"{_INSTANCE}/move", s.MOVE_INSTANCE, "Move it to another host"),
    Route("POST", f"{_INSTANCE}/cancel-move", s.CANCEL_MOVE, "Give up its move"),
    Route("POST", f"{_INSTANCE}/evacuate", s.EVACUATE_INSTANCE, "Give up disks on a fenced host"),
    Route("POST", "/v1/instances:start", s.START_INSTANCES, "Start several, or none"),
    Route("POST", "/v1/instances:stop", s.STOP_INSTANCES, "Stop several, or none"),
    Route("POST", "/v1/instances:reboot", s.REBOOT_INSTANCES, "Reboot several, or none"),
    Route("POST", "/v1/instances:delete", s.DELETE_INSTANCES, "Delete several, or none"),
    _view("/v1/volumes", s.LIST_VOLUMES, "List volumes"),
    Route("POST", "/v1/volumes", s.CREATE_VOLUME, "Create a volume", example=_DATA),
    _view(_VOLUME, s.SHOW_VOLUME, "Show a volume, by id, by name or as NAME@HOST"),
    Route("DELETE", _VOLUME, s.DELETE_VOLUME, "Delete a volume"),
    Route("POST", f"{_VOLUME}/resize", s.RESIZE_VOLUME, "Grow it"),
    Route("POST", f"{_VOLUME}/attach", s.ATTACH_VOLUME, "Attach it to an instance"),
    Route("POST", f"{_VOLUME}/detach", s.DETACH_VOLUME, "Detach it"),
    _view("/v1/images", s.LIST_IMAGES, "List images"),
    Route("POST", "/v1/images", s.ADD_IMAGE, "Add an image"),
    Route("DELETE", "/v1/images/{name}", s.DELETE_IMAGE, "Delete an image"),
    _view("/v1/hosts", s.LIST_HOSTS, "List hosts"),
    _view(_HOST, s.SHOW_HOST, "Show a host"),
    Route("DELETE", _HOST, s.REMOVE_HOST, "Remove a host"),
    Route("POST", f"{_HOST}/cordon", s.CORDON_HOST, "Place nothing new on it"),
    Route("POST", f"{_HOST}/uncordon", s.UNCORDON_HOST, "Use it again"),
    _view(f"{_HOST}/drain", s.PLAN_DRAIN, "Say what a drain would do"),
    Route("POST", f"{_HOST}/drain", s.DRAIN_HOST, "Move its instances away"),
    Route("POST", f"{_HOST}/fence", s.FENCE_HOST, "Power it off, or attest that it is off"),
    _view("/v1/refusals", h.LIST_REFUSALS, "List refused commands, newest first"),
    _view("/v1/ledger", h.READ_LEDGER, "Read records as they are stored"),
    Route("GET", "/v1/ledger/user-data/{digest}", h.READ_USER_DATA, "Read user data"),
    _view("/v1/ledger/resume", h.PLAN_RESUME, "Say what resuming would do"),
    Route("POST", "/v1/ledger/resume", h.RESUME, "Resume a restored cell"),
)
