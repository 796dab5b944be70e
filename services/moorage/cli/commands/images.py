"""moorage image"""

import asyncio
import dataclasses
from collections.abc import Awaitable
from typing import Annotated

from cyclopts import App, Parameter
from msgspec.structs import replace

from moorage.cli.flags import WAIT, AllProjects, Change, Size, Switch, Timeout
from moorage.cli.invocation import Call
from moorage.cli.placement import CopyStorage
from moorage.cli.render.output import print_json, print_table, say
from moorage.cli.session import asking, changing, narrating
from moorage.cli.stated_images import StatedImage
from moorage.client import AddImage, Busy, CaptureImage, Image
from moorage.domain.sizes import parse_mib, show_mib
from moorage.domain.storage.images import DiskFormat, Firmware, GuestOs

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
    checksum: Annotated[
        str | None, Parameter(name=("--checksum", "--sha256"), metavar="DIGEST")
    ] = None,
    format: DiskFormat | None = None,
    size: Size | None = None,
    unpacked_sha256: Annotated[
        str | None, Parameter(name="--unpacked-sha256", metavar="DIGEST")
    ] = None,
    change: Change = WAIT,
    call: Call,
) -> None:
    """Add a qcow2 or raw image or an ISO, pinned by its SHA-256. It may be .xz, .gz, .zst or .bz2.

    The image is read once here, unless its SHA-256, --format and --size say all there is to know.

    A raw disk needs an MBR or GPT partition table. A file that is cut short is refused, and so is a
    qcow2 file that is encrypted or names another file. Convert other formats with qemu-img. A
    compressed image may unpack to 128 GiB; for more, give --size.

    --checksum takes hex or base64: alone, as in sha512:DIGEST, or as a line of the publisher's
    list. SHA-3 and BLAKE2b need their names. It may be that of the compressed file or of the disk
    in it. A cut within a qcow2 file's last cluster shows only by its checksum.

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
    checksum
        Refuse the image unless it has this digest: MD5, SHA-1 or SHA-2, as its publisher lists it.
    format
        Refuse the image unless it has this format. raw vouches for a disk that is not recognised.
    size
        Refuse the image unless the guest sees a disk of this size.
    unpacked_sha256
        Of what a compressed image unpacks to. With it, such an image need not be read here either.
    """
    stated = StatedImage(
        name=name,
        source=source,
        os=guest_os,
        firmware=firmware,
        secure_boot=secure_boot,
        tpm=tpm,
        checksum=checksum,
        format=format,
        size_mib=None if size is None else parse_mib(size, "--size"),
        unpacked_sha256=unpacked_sha256,
    )
    request, change = await _read(stated.pinned(), change)
    async with changing(call, change) as (client, request_id):
        image = await client.add_image(replace(request, request_id=request_id))
    if call.json:
        print_json(image)
    else:
        _print_images([image])


@app.command
async def create(
    name: str,
    /,
    *,
    from_instance: Annotated[str, Parameter(metavar="INSTANCE")],
    storage: CopyStorage = None,
    change: Change = WAIT,
    call: Call,
) -> None:
    """Make an image of an instance's boot disk, for its project. Its guest may be running.

    The image has the instance's OS, firmware, Secure Boot and TPM settings, but not its UEFI
    variables or TPM state. It counts against the project's storage. A host that does not reach its
    pool fetches a copy, and drops that ten minutes after the last volume that is based on it.

    Parameters
    ----------
    from_instance
        The instance whose boot disk is copied.
    """
    request = CaptureImage(name=name, instance=from_instance, storage=storage)
    async with changing(call, change) as (client, request_id):
        image = await client.capture_image(request.with_id(request_id), wait=not change.no_wait)
    if call.json:
        print_json(image or {"name": name, "state": "pending"})
    elif image:
        _print_images([image])
    else:
        say(f"image {name} is being made; `moorage instance show {from_instance}` says how far")


async def _read(reading: Awaitable[AddImage], change: Change) -> tuple[AddImage, Change]:
    """Read the image, and return also what that leaves of the timeout."""
    try:
        async with asyncio.timeout(change.timeout) as bound, narrating(lambda: "reading the image"):
            request = await reading
    except TimeoutError as error:
        raise Busy(
            f"gave up reading the image after {change.timeout:g} s; none was added"
        ) from error
    if (deadline := bound.when()) is None:
        return request, change
    left_s = deadline - asyncio.get_running_loop().time()
    return request, dataclasses.replace(change, timeout=left_s)


@app.command(name="list")
async def list_images(
    *, all_projects: AllProjects = False, timeout: Timeout = None, call: Call
) -> None:
    """List the cell's images, and those that were made in the project."""
    async with asking(call, timeout) as client:
        images = await client.images(all_projects=all_projects)
    (print_json if call.json else _print_images)(images)


@app.command
async def delete(name: str, /, *, change: Change = WAIT, call: Call) -> None:
    """Delete an image. A file or URL that it was added from is left alone.

    It is refused while a volume is based on the image, or a drive holds it. With --json it prints
    {"name", "state"}.
    """
    async with changing(call, change) as (client, request_id):
        await client.delete_image(name, request_id=request_id)
    if call.json:
        print_json({"name": name, "state": "deleted"})
    else:
        say(f"image {name} is deleted")


def _print_images(images: list[Image]) -> None:
    print_table(
        ("NAME", "PROJECT", "FORMAT", "SIZE", "OS", "BOOT", "SOURCE"),
        (
            (
                image.name,
                image.project,
                "iso" if image.iso else image.format,
                show_mib(image.size_mib),
                image.os,
                image.firmware + ",secure-boot" * image.secure_boot + ",tpm" * image.tpm,
                image.source,
            )
            for image in images
        ),
        empty="no images",
    )
