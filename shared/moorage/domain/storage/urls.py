"""The secret parts of an image's URL: its query, which may hold a signature, and its login."""

import re

_LOGIN = re.compile(r"^(\w+://)[^/?#]*@")
_QUERY = re.compile(r"^(\w+://[^?]*\?).+", re.DOTALL)

# Release 0.1 took no login, and stored a query in two places: an image, and a host's error.
# A query that is shorter than its mask stays, so that no message grows.
_CHAR = rb'(?:[^"\\]|\\.)'
# Labels and parameters may have an image's keys, but never a number.
_NEXT_FIELDS = rb'","sha256":"\w*","format":"\w*","size_mib":\d'
_IN_AN_IMAGE = re.compile(
    rb'("source":"https?://%b*?\?)%b{3,}(?=%b)' % (_CHAR, _CHAR, _NEXT_FIELDS)
)
# An agent's note of a volume that it failed to make has the URL that it tried.
_LOGIN_IN_AN_IMAGE = re.compile(
    rb'("source":"https?://)[^"/?#]{3,}(?=@%b*%b)' % (_CHAR, _NEXT_FIELDS)
)
_BEFORE_THE_CAUSE = rb"(?:(?!: )%b)" % _CHAR
_IN_AN_ERROR = re.compile(
    rb"(cannot fetch the image [a-z0-9-]+ from https?://%b*?\?)%b{3,}"
    % (_BEFORE_THE_CAUSE, _BEFORE_THE_CAUSE)
)


def masked(source: str) -> str:
    """The source as anyone may see it. A path is left as it is."""
    return _QUERY.sub(r"\1***", _LOGIN.sub(r"\1***@", source))


def is_masked(source: str) -> bool:
    """Whether it stands for a URL that must be looked up before it can be fetched."""
    return source == masked(source) and bool(_LOGIN.match(source) or _QUERY.match(source))


def mask_stored(json: bytes) -> bytes:
    """Mask the URLs of images, wherever they are in a message or in an agent's notes."""
    if b"@" in json:
        json = _LOGIN_IN_AN_IMAGE.sub(rb"\1***", json)
    if b"?" not in json:
        return json
    return _IN_AN_ERROR.sub(rb"\1***", _IN_AN_IMAGE.sub(rb"\1***", json))
