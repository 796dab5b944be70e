"""Reading an image once, to pin it."""

import asyncio
import hashlib
from pathlib import Path

from moorage.domain.errors import Invalid
from moorage.domain.images import HEADER_BYTES, DiskFormat, read_header
from moorage.domain.names import require_name
from moorage.domain.urls import masked
from moorage.fetching.sources import open_source
from moorage.messages.commands import AddImage, require_image_source


async def describe_image(name: str, source: str) -> AddImage:
    """Read the image at a path or an http(s) URL, and return the command that adds it.

    Hosts check what they fetch against this. For an image that only they can read, make the
    `AddImage` yourself.
    """
    require_name(name, "name")
    source, sha256, format, size_mib = await asyncio.to_thread(_read, source)
    return AddImage(name=name, source=source, sha256=sha256, format=format, size_mib=size_mib)


def _read(source: str) -> tuple[str, str, DiskFormat, int]:
    if "://" not in source:
        source = str(Path(source).expanduser().absolute())
    require_image_source(source)
    shown = masked(source)
    try:
        with open_source(source) as blocks:
            first = next(blocks, b"")
            header = first[:HEADER_BYTES]
            read_header(header, len(header), shown)  # Refuse a bad one before reading it all.
            digest, length = hashlib.sha256(first), len(first)
            for block in blocks:
                digest.update(block)
                length += len(block)
    except (OSError, ValueError) as error:
        cause = getattr(error, "strerror", None) or error
        raise Invalid(f"cannot read the image {shown}: {cause}") from error
    return source, digest.hexdigest(), *read_header(header, length, shown)
