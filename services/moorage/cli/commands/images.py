"""moorage image"""

import asyncio
import dataclasses
import os
from typing import Annotated

from cyclopts import App, Parameter
from msgspec.structs import replace

from moorage.cli.flags import WAIT, Change, Size, Switch, Timeout
from moorage.cli.invocation import Call
from moorage.cli.render.output import print_json, print_table, say
from moorage.cli.session import asking, changing, narrating
from moorage.client import AddImage, Busy, Image, Invalid, describe_image
from moorage.domain.images import DiskFormat, Firmware, GuestOs
from moorage.domain.sizes import parse_mib, show_mib
from moorage.messages.commands import require_bootable

app = App(name="image")


@app.command
async def add(
    name: str,
    source: Annotated[str, Parameter(name="PATH-OR-URL")],
    /,
    *,
    guest_os: Annotated[GuestOs, Parameter(name="--os")] = "linux",
    firmware: Firmware = "uefi",
    secure_boot: Switch = False,
    tpm: Switch = False,
    sha256: Annotated[str | None, Parameter(metavar="HEX")] = None,
    format: DiskFormat | None = None,
    size: Size | None = None,
    change: Change = WAIT,
    call: Call,
) -> None:
    """Add an image, pinned by its SHA-256.

    The image is read once here, unless --sha256, --format and --size say all there is to find out.

    Parameters
    ----------
    name
        What `instance create --image` calls it.
    source
        A path that everyone on the hosts may read, or an http(s) URL. Its query stays secret.
    guest_os
        The default for its instances, as are the next three.
    firmware
        What it boots with.
    secure_boot
        Turn Secure Boot on.
    tpm
        Give its instances a TPM.
    sha256
        Refuse the image unless it has this digest.
    format
        Refuse the image unless it has this format.
    size
        Refuse the image unless the guest sees a disk of this size.
    """
    require_bootable(firmware, secure_boot=secure_boot)
    sha256 = sha256 and sha256.strip().lower().removeprefix("sha256:")
    size_mib = None if size is None else parse_mib(size, "--size")
    if sha256 is not None and format is not None and size_mib is not None:
        source = source if "://" in source else os.path.abspath(source)  # noqa: PTH100, ASYNC240
        request = AddImage(
            name=name, source=source, sha256=sha256, format=format, size_mib=size_mib
        )
    else:
        request, change = await _read(name, source, change)
        for flag, stated, found in (
            ("--sha256", sha256, request.sha256),
            ("--format", format, request.format),
            ("--size", size_mib and f"{size_mib}MiB", f"{request.size_mib}MiB"),
        ):
            if stated not in (None, found):
                raise Invalid(f"{flag} says {stated}, but {request.image.source} has {found}")
    request = replace(request, os=guest_os, firmware=firmware, secure_boot=secure_boot, tpm=tpm)
    async with changing(call, change) as (client, request_id):
        image = await client.add_image(replace(request, request_id=request_id))
    if call.json:
        print_json(image)
    else:
        _print_images([image])


async def _read(name: str, source: str, change: Change) -> tuple[AddImage, Change]:
    """Read the image, and return also what that leaves of the timeout."""
    try:
        async with asyncio.timeout(change.timeout) as bound, narrating(lambda: "reading the image"):
            request = await describe_image(name, source)
    except TimeoutError as error:
        raise Busy(
            f"gave up reading the image after {change.timeout:g} s; none was added"
        ) from error
    if (deadline := bound.when()) is None:
        return request, change
    left_s = deadline - asyncio.get_running_loop().time()
    return request, dataclasses.replace(change, timeout=left_s)


@app.command(name="list")
async def list_images(*, timeout: Timeout = None, call: Call) -> None:
    """List the images."""
    async with asking(call, timeout) as client:
        images = await client.images()
    (print_json if call.json else _print_images)(images)


@app.command
async def delete(name: str, /, *, change: Change = WAIT, call: Call) -> None:
    """Forget an image. The file or URL that it came from is left alone."""
    async with changing(call, change) as (client, request_id):
        await client.delete_image(name, request_id=request_id)
    if call.json:
        print_json({"name": name, "state": "deleted"})
    else:
        say(f"image {name} is deleted")


def _print_images(images: list[Image]) -> None:
    print_table(
        ("NAME", "FORMAT", "SIZE", "OS", "BOOT", "SOURCE"),
        (
            (
                image.name,
                image.format,
                show_mib(image.size_mib),
                image.os,
                image.firmware + ",secure-boot" * image.secure_boot + ",tpm" * image.tpm,
                image.source,
            )
            for image in images
        ),
        empty="no images",
    )
