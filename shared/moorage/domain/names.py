"""What users may call things. Names end up in subjects, paths and XML, so they are narrow."""

import re
from collections.abc import Mapping

from moorage.domain.errors import Invalid, is_text, quoted
from moorage.domain.limits import MAX_LABELS, MAX_TEXT_CHARS, require_at_most

_DNS_LABEL = re.compile(r"[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?")
_KEY = re.compile(r"[A-Za-z0-9_][A-Za-z0-9_./-]{0,127}")
_REQUEST_ID = re.compile(r"[!-~]{1,128}")


def is_name(text: str) -> bool:
    return _DNS_LABEL.fullmatch(text) is not None


def require_name(text: str, field: str) -> None:
    if is_name(text):
        return
    mended = re.sub(r"[^a-z0-9]+", "-", text[:63].lower()).strip("-")
    raise Invalid(
        f"{field} {quoted(text)} is not a DNS label: use 1 to 63 lower-case letters, digits "
        f"and inner hyphens{f', as in {mended}' if mended else ''}"
    )


def require_request_id(text: str) -> None:
    if not _REQUEST_ID.fullmatch(text):
        raise Invalid(
            f"request_id {quoted(text)} must be 1 to 128 printable ASCII characters, with no spaces"
        )


def require_hex(text: str, field: str, digits: int) -> None:
    if not re.fullmatch(f"[0-9a-f]{{{digits}}}", text):
        raise Invalid(f"{field} must be {digits} lower-case hex digits")


def require_text(text: str, field: str) -> None:
    require_at_most(len(text), MAX_TEXT_CHARS, f"characters in {field}")
    if not is_text(text):
        control = next(char for char in text if not is_text(char))
        raise Invalid(f"{field} {quoted(text)} has {control!r}, which cannot be printed; remove it")


def require_pairs(pairs: Mapping[str, str], field: str) -> None:
    """Check labels, a host's meta or a plugin's parameters."""
    require_at_most(len(pairs), MAX_LABELS, field)
    for key, value in pairs.items():
        if not _KEY.fullmatch(key):
            raise Invalid(
                f"{field}: the key {quoted(key)} must be 1 to 128 letters, digits or _ . / -"
            )
        require_text(value, f"{field}.{key}")


def natural_order(name: str) -> list[str]:
    """A sort key that puts web-2 before web-10."""
    return [part.zfill(20) if part.isdigit() else part for part in re.split(r"(\d+)", name)]


def spare_name(name: str, id: str) -> str:
    """For a thing whose name another has."""
    return f"{name[:54].rstrip('-')}-{id[:8]}"
