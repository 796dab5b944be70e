"""moorage volume"""

from collections.abc import Sequence
from typing import Annotated

from cyclopts import App, Parameter
from msgspec.structs import replace

from moorage.cli.flags import (
    WAIT,
    AllProjects,
    Change,
    Pairs,
    Size,
    Switch,
    Timeout,
    parse_amount,
    parse_pairs,
)
from moorage.cli.invocation import Call, Invocation
from moorage.cli.placement import ANYWHERE, Placement
from moorage.cli.render.output import print_by_project, print_fields, print_json, say, show_pairs
from moorage.cli.session import asking, changing
from moorage.client import CreateVolume, Invalid, VolumeView
from moorage.domain.projects import DEFAULT_PROJECT
from moorage.domain.sizes import parse_mib, show_mib

app = App(name="volume")

Volume = Annotated[str, Parameter(help="An id, an unambiguous name, or NAME@HOST.")]


@app.command
async def create(
    name: str,
    /,
    *,
    size: Size,
    parameter: Pairs = (),
    placement: Placement = ANYWHERE,
    change: Change = WAIT,
    call: Call,
) -> None:
    """Create a volume where the most room stays free.

    The volume claims its name and its full size at once. A shared pool has each name once. If a
    host fails to create it, others are tried, three in all, unless --host named that host.

    Parameters
    ----------
    name
        A name exists once on a host, so creating it again lands on another.
    size
        As in 100GiB.
    parameter
        Passed to the pool's plugin. Repeatable.
    """
    size_mib, parameters = parse_mib(size, "--size"), parse_pairs(parameter, "--parameter")
    request = CreateVolume(
        name=name,
        size_mib=size_mib,
        parameters=parameters,
        storage=placement.storage,
        node_pool=placement.node_pool,
        host=placement.host,
        constraints=placement.constraints,
    )
    async with changing(call, change) as (client, request_id):
        request = replace(request, request_id=request_id)
        view = await client.create_volume(request, wait=not change.no_wait)
    _print_changed(view, call)


@app.command(name="list")
async def list_volumes(
    *, all_projects: AllProjects = False, timeout: Timeout = None, call: Call
) -> None:
    """List the volumes."""
    async with asking(call, timeout) as client:
        volumes = await client.volumes(all_projects=all_projects)
    (print_json if call.json else _print_volumes)(volumes)


@app.command
async def show(volume: Volume, /, *, timeout: Timeout = None, call: Call) -> None:
    """Show a volume, and where its instance sees it."""
    async with asking(call, timeout) as client:
        view = await client.volume(volume)
    (print_json if call.json else _print_volume)(view)


@app.command
async def resize(volume: Volume, /, *, size: Size, change: Change = WAIT, call: Call) -> None:
    """Grow a volume.

    Its guest may be running. If growing fails, the volume keeps its size and shows the cause.

    Parameters
    ----------
    size
        The new size, as in 200GiB; or +20GiB, for more than it has. A volume never shrinks.
    """
    size_mib, add = parse_amount(size, "--size", parse_mib)
    if size_mib < 0:
        raise Invalid(f"shrinking by {show_mib(-size_mib)} would lose data; a volume can only grow")
    async with changing(call, change) as (client, request_id):
        view = await client.resize_volume(
            volume, size_mib, add=add, wait=not change.no_wait, request_id=request_id
        )
    _print_changed(view, call)


@app.command
async def delete(volume: Volume, /, *, change: Change = WAIT, call: Call) -> None:
    """Delete a volume that is not attached, and its data.

    With --json it prints {"seq", "id", "state"}.
    """
    async with changing(call, change) as (client, request_id):
        changed = await client.delete_volume(volume, wait=not change.no_wait, request_id=request_id)
    state = "deleting" if change.no_wait else "deleted"
    if call.json:
        print_json({"seq": changed.seq, "id": changed.volume, "state": state})
    else:
        say(f"volume {volume} is {state}")


@app.command
async def attach(
    volume: Volume, instance: str, /, *, boot: Switch = False, change: Change = WAIT, call: Call
) -> None:
    """Put a volume in an instance's lowest free slot, which it then keeps.

    --boot changes no slot, and also takes a disk that is attached already. It refuses a disk that
    booted with other firmware, or with Windows, Secure Boot or a TPM that this instance lacks. UEFI
    variables and TPM state follow at the next start. Until then the former boot disk cannot be
    detached from an instance that is released or whose host is fenced, and an evacuation waits if
    that state is only on the host.

    Parameters
    ----------
    instance
        Running or stopped.
    boot
        Boot from this volume from now on. The instance must be stopped.
    """
    async with changing(call, change) as (client, request_id):
        view = await client.attach_volume(
            volume, instance, boot=boot, wait=not change.no_wait, request_id=request_id
        )
    _print_changed(view, call)


@app.command
async def detach(volume: Volume, /, *, change: Change = WAIT, call: Call) -> None:
    """Take a volume from its instance. Its slot is free once the guest has let go.

    Until then the disk is detaching. A paused guest holds it until it resumes or stops.
    """
    async with changing(call, change) as (client, request_id):
        view = await client.detach_volume(volume, wait=not change.no_wait, request_id=request_id)
    _print_changed(view, call)


def _print_changed(view: VolumeView, call: Invocation) -> None:
    if call.json:
        print_json(view)
    else:
        _print_volumes([view])


def _state(view: VolumeView) -> str:
    return view.disk.state if view.disk and view.state == "ready" else view.state


def _print_volumes(volumes: Sequence[VolumeView]) -> None:
    print_by_project(
        ("NAME", "STATE", "HOST", "STORAGE", "SIZE", "INSTANCE", "SLOT", "ID", "DETAIL"),
        [
            (
                view.project,
                (
                    view.name,
                    _state(view),
                    view.host,
                    view.storage,
                    show_mib(view.size_mib),
                    view.instance,
                    view.disk and view.disk.slot,
                    view.id,
                    view.detail,
                ),
            )
            for view in volumes
        ],
        empty="no volumes",
    )


def _print_volume(view: VolumeView) -> None:
    disk = view.disk
    print_fields(
        {
            "name": view.name,
            "project": None if view.project == DEFAULT_PROJECT else view.project,
            "id": view.id,
            "state": _state(view),
            "detail": view.detail,
            "host": view.host,
            "storage": f"{view.storage} (shared)" if view.shared else view.storage,
            "size": show_mib(view.size_mib),
            "format": view.format,
            "image": view.image,
            "parameters": show_pairs(view.parameters),
            "instance": view.instance,
            "slot": disk and f"{disk.slot}{' (boot)' if disk.boot else ''}",
            "PCI address": disk and disk.pci,
            "path": disk and disk.path,
        }
    )
