"""Bearer tokens. Their file holds a line for each: a name, a role and the token's hash."""

import hashlib
import os
import re
import secrets
from pathlib import Path
from typing import Literal, NamedTuple, get_args

import structlog

from moorage.config.files import read_text
from moorage.domain.errors import Invalid, Unavailable, quoted
from moorage.domain.names import require_name

Role = Literal["operator", "viewer", "member"]

_HASH = re.compile(r"sha256:[0-9a-f]{64}")

log = structlog.get_logger()


class Caller(NamedTuple):
    name: str
    role: str


class Tokens:
    """Follows its file, so that adding or deleting a line takes effect at once."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._version = _version_of(path)
        self._callers: dict[str, Caller] | None = _parse(read_text(path), path)

    def holder(self, token: str) -> Caller | None:
        if (version := _version_of(self._path)) != self._version:
            self._version, self._callers = version, None
            try:
                self._callers = _parse(read_text(self._path), self._path)
            except Invalid as error:
                log.error("cannot read the tokens", cause=error.message)
        # Going on with the old ones would keep a token alive whose line was deleted.
        if self._callers is None:
            raise Unavailable("the gateway cannot read its tokens; see its log")
        return self._callers.get(_hash_of(token))


def add_token(path: Path, caller: Caller) -> str:
    """A name may have several, so that one can be replaced without a gap."""
    require_name(caller.name, "name")
    text = read_text(path) if path.exists() else "# NAME ROLE HASH. Delete a line to revoke it.\n"
    _parse(text, path)
    token = f"moorage_{secrets.token_urlsafe(32)}"
    line = f"{caller.name} {caller.role} {_hash_of(token)}\n"
    try:
        # In place, since a container that mounts the file would not see a new one.
        with path.open("a+b") as file:
            file.seek(0)
            if not (kept := file.read()):
                line = text + line
            elif b"\0" in kept:
                raise Invalid(f"{path} is not UTF-8 text; save it as UTF-8")
            elif not kept.endswith(b"\n"):
                line = f"\n{line}"
            file.write(line.encode())
            file.flush()
            os.fsync(file.fileno())
    except OSError as error:
        raise Invalid(f"cannot write {path}: {error.strerror}") from error
    return token


def _hash_of(token: str) -> str:
    """Tokens are 256 random bits, so a quick hash with no salt gives nothing away."""
    return f"sha256:{hashlib.sha256(token.encode()).hexdigest()}"


def _version_of(path: Path) -> tuple[int, ...]:
    try:
        stat = path.stat()
    except OSError:
        return ()
    return stat.st_ino, stat.st_size, stat.st_ctime_ns


def _parse(text: str, path: Path) -> dict[str, Caller]:
    callers: dict[str, Caller] = {}
    for number, line in enumerate(text.split("\n"), 1):
        if not (words := line.partition("#")[0].split()):
            continue
        where = f"{path}, line {number}"
        # The line is not quoted back: it may hold a token, pasted by mistake.
        if len(words) != 3 or not _HASH.fullmatch(words[2]):
            raise Invalid(
                f"{where}: it must be NAME ROLE sha256:HASH, "
                "as `moorage serve gateway add-token` writes it"
            )
        name, role, hashed = words
        require_name(name, f"{where}: the name")
        if role not in get_args(Role):
            raise Invalid(
                f"{where}: the role must be operator, viewer or member, not {quoted(role)}"
            )
        if callers.setdefault(hashed, Caller(name, role)) != (name, role):
            raise Invalid(f"{where}: an earlier line has the same token; keep one")
    return callers
