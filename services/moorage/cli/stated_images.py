"""From what a person says of an image to the command that adds it."""

import re

from msgspec import Struct
from msgspec.structs import replace

from moorage.client import AddImage, Invalid, describe_image
from moorage.client.images import absolute_source
from moorage.domain.names import require_name
from moorage.domain.storage.checksums import parse_checksum
from moorage.domain.storage.images import DiskFormat, Firmware, GuestOs
from moorage.messages.commands import require_bootable

_COMPRESSED = re.compile(r"\.(?:gz|xz|zst|bz2)(?:\?|$)", re.IGNORECASE)


class StatedImage(Struct, frozen=True, kw_only=True):
    name: str
    source: str
    """A path or a URL. A relative path counts from the file."""
    os: GuestOs = "linux"
    firmware: Firmware = "uefi"
    secure_boot: bool = False
    tpm: bool = False
    checksum: str | None = None
    """`apply` reads an image only to add it. Give a SHA-256 here if a changed file is to be
    noticed, or if its path differs between checkouts."""
    format: DiskFormat | None = None
    size_mib: int | None = None
    unpacked_sha256: str | None = None

    def __post_init__(self) -> None:
        require_name(self.name, "name")
        require_bootable(self.firmware, secure_boot=self.secure_boot)
        _sha256_in(self.checksum, "checksum")
        if self.unpacked_sha256 is not None and self._unpacked is None:
            raise Invalid("the unpacked digest must be a SHA-256; any other goes in the checksum")

    @property
    def sha256(self) -> str | None:
        return _sha256_in(self.checksum, "checksum")

    @property
    def _unpacked(self) -> str | None:
        return _sha256_in(self.unpacked_sha256, "unpacked_sha256")

    async def pinned(self) -> AddImage:
        """The image is read, unless all that there is to know of it was stated."""
        knows_disk = self._unpacked or not _COMPRESSED.search(self.source)
        if self.sha256 and self.format and self.size_mib and knows_disk:
            request = AddImage(
                name=self.name,
                source=absolute_source(self.source),
                sha256=self.sha256,
                format=self.format,
                size_mib=self.size_mib,
                unpacked_sha256=self._unpacked,
            )
        else:
            request = await describe_image(
                self.name,
                self.source,
                checksum=self.checksum,
                format=self.format,
                size_mib=self.size_mib,
            )
            if self._unpacked not in (None, request.unpacked_sha256):
                raise Invalid(
                    f"{request.image.source} does not unpack to the digest that was given"
                )
        return replace(
            request, os=self.os, firmware=self.firmware, secure_boot=self.secure_boot, tpm=self.tpm
        )


def _sha256_in(text: str | None, field: str) -> str | None:
    checksum = None if text is None else parse_checksum(text, field)
    return checksum.hex if checksum and checksum.algorithm == "sha256" else None
