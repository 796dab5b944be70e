"""A publisher's checksum, as people paste it."""

import base64
import binascii
import hashlib
import re
from typing import NamedTuple

from moorage.domain.errors import Invalid, quoted

_BY_BYTES = {16: "md5", 20: "sha1", 28: "sha224", 32: "sha256", 48: "sha384", 64: "sha512"}
_NAME = re.compile(
    r"(md5|sha-?1|sha(?:2?-)?(?:224|256|384|512)|sha3-(?:224|256|384|512)|blake2b)(?:sum)?"
    r"(?: ?\(.*\))?[ :=-]+",
    re.IGNORECASE,
)
_HEX = re.compile(r"(?:[0-9a-f]{2})+", re.IGNORECASE)


class Checksum(NamedTuple):
    algorithm: str
    """By hashlib's name."""
    hex: str


def parse_checksum(text: str, field: str) -> Checksum:
    """A digest, in hex or base64, perhaps after its algorithm's name or before its file's."""
    if len(text.strip().splitlines()) > 1:
        raise Invalid(f"{field} has several lines; give only that of this image")
    line = " ".join(text.replace("\ufeff", "").split())
    named = _NAME.match(line)
    digest = _digest_in(line[named.end() :] if named else line)
    algorithm = _hashlib_name(named[1]) if named else _BY_BYTES.get(len(digest))
    if not algorithm or len(digest) != hashlib.new(algorithm, usedforsecurity=False).digest_size:
        raise Invalid(
            f"{field} {quoted(text)} is not a whole {algorithm or 'MD5, SHA-1 or SHA-2'} digest; "
            "paste the digest itself, or its line of the publisher's list"
        )
    return Checksum(algorithm, digest.hex())


def _hashlib_name(name: str) -> str:
    return name.lower().replace("sha3-", "sha3_").replace("sha2-", "sha").replace("-", "")


def _digest_in(text: str) -> bytes:
    word = text.partition(" ")[0]
    if len(word) <= 8:  # Some tools and pages show a digest in groups.
        word = text.replace(" ", "")
    if _HEX.fullmatch(digits := word.replace(":", "")):
        return bytes.fromhex(digits)
    try:
        return base64.b64decode(word.encode(), validate=True)
    except binascii.Error:
        return b""
