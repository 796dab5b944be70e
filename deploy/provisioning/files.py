"""Changes to files, which tell Moorage's own earlier work from the operator's."""

import itertools
import os
import re
import shutil
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path

from provisioning.plan import KEPT_AS, Change, Plan

MARK = "# Written by Moorage. Its deploy/join replaces this file while this line is here.\n"

_SETTING = re.compile(r"""\s*(?:export\s+)?(\w+)\s*=\s*("[^"]*"|'[^']*'|.*?)\s*(?:\s#.*)?$""")


def is_marked(text: str) -> bool:
    return text.startswith(MARK)


def never(text: str) -> bool:
    return False


def file_holds(
    path: Path, text: str, mode: int = 0o644, is_ours: Callable[[str], bool] = is_marked
) -> Plan:
    old = read(path)
    if old is None:
        yield Change(f"write {path}", partial(write, path, text, mode))
    elif old != text and is_ours(old):
        yield Change(f"renew {path}", partial(write, path, text, mode))
    elif old != text:
        yield Change(f"replace {path}", partial(_replace, path, text, mode), overwrites=True)


def settings_in(path: Path) -> dict[str, str]:
    """Those of a shell file, of compose's, or of one of libvirt's. The last of a name counts."""
    found = map(_SETTING.match, (read(path) or "").removeprefix("\ufeff").splitlines())
    return {each[1]: each[2].strip("\"'") for each in found if each}


def file_sets(path: Path, wanted: Mapping[str, str]) -> Plan:
    """The file may be yet to come with its package, so it is read again when it is changed."""
    held = settings_in(path)
    lines = [f"{name}={value}" for name, value in wanted.items() if held.get(name) != value]
    if not lines:
        return
    lost = [
        f"{name}={held[name]}" for name in wanted if held.get(name, wanted[name]) != wanted[name]
    ]

    def append() -> None:
        text = "\n".join([read(path) or "", "# Set by Moorage's deploy/join.", *lines, ""])
        (_replace if lost else write)(path, text, 0o644)

    instead = f", in place of {', '.join(lost)}" if lost else ""
    yield Change(f"set {', '.join(lines)} in {path}{instead}", append, overwrites=bool(lost))


def write(path: Path, text: str, mode: int) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{path.name}.new")
    draft.unlink(missing_ok=True)
    draft.touch(mode)
    with draft.open("w", encoding="utf-8", errors="surrogateescape") as file:
        file.write(text)
        file.flush()
        os.fsync(file.fileno())
    draft.replace(path)


def _replace(path: Path, text: str, mode: int) -> None:
    names = (f"{path}{KEPT_AS}{f'.{number}' if number else ''}" for number in itertools.count())
    shutil.copy2(path, next(name for name in names if not os.path.lexists(name)))
    write(path, text, mode)


def read(path: Path) -> str | None:
    try:
        return path.read_bytes().decode(errors="surrogateescape")
    except FileNotFoundError:
        return None
