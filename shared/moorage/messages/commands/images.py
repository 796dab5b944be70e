"""Commands on images."""

import re
from typing import Self

from msgspec import convert

from moorage.domain import limits
from moorage.domain.errors import Invalid, is_text, quoted
from moorage.domain.limits import require_at_most, require_size
from moorage.domain.names import require_text
from moorage.domain.storage.images import DiskFormat, Firmware, GuestOs, Image
from moorage.domain.storage.urls import masked
from moorage.messages.commands.base import NamedCommand, NamedInProject, require_bootable

_SHA256 = re.compile(r"[0-9a-f]{64}")
# What would be the host's port is no number, and an @ follows.
_SPLIT_LOGIN = re.compile(r"\w+://[^/?#@\[:]*:(?!\d*[/?#])[^/?#@]*[/?#].*@")


class AddImage(NamedCommand, frozen=True, kw_only=True):
    """No service reads an image, so the request states all that hosts will check."""

    source: str
    """An absolute path, or an http(s) URL."""
    sha256: str
    """The digest of the file."""
    format: DiskFormat
    """The disk's format. `raw` vouches for the disk."""
    size_mib: int
    """The size of the disk that a guest sees."""
    os: GuestOs = "linux"
    firmware: Firmware = "uefi"
    secure_boot: bool = False
    tpm: bool = False
    unpacked_sha256: str | None = None
    """For a compressed file: the digest of what it unpacks to."""
    iso: bool = False
    """The file is a CD."""
    file_id: str | None = None

    @property
    def image(self) -> Image:
        return convert(self.as_recorded(), Image, from_attributes=True)

    def as_recorded(self) -> Self:
        return self._unchecked_copy(request_id=None, source=masked(self.source))

    def check(self) -> None:
        super().check()
        require_image_source(self.source)
        require_size(self.size_mib, "size_mib")
        for field, digest in (("sha256", self.sha256), ("unpacked_sha256", self.unpacked_sha256)):
            if digest is not None and not _SHA256.fullmatch(digest):
                raise Invalid(f"{field} must be 64 lower-case hex digits, not {quoted(digest)}")
        if self.iso and self.format != "raw":
            raise Invalid("an ISO has the format raw")
        require_bootable(self.firmware, secure_boot=self.secure_boot)


class DeleteImage(NamedInProject, frozen=True, kw_only=True):
    pass


def require_image_source(source: str) -> None:
    """No refusal quotes the secret parts of a URL."""
    shown = masked(source)
    if _SPLIT_LOGIN.match(source):
        raise Invalid("the URL's password has a /, ? or #; write them as %2F, %3F and %23")
    require_text(shown, "source")
    if not is_text(source):
        raise Invalid(f"source {quoted(shown)} has a character that cannot be printed; remove it")
    require_at_most(len(source), limits.MAX_URL_CHARS, "characters in source")
    if not source.startswith(("/", "http://", "https://")):
        raise Invalid(f"source must be an absolute path or an http(s) URL, not {quoted(shown)}")
