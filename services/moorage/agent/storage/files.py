"""Files that are private, and that are whole or absent after a power cut.

QEMU runs as a user of its own, and libvirt gives it each file that a domain names, but not the
folders above. So everyone may pass through our folders, and no one else may list them or read
what is in them.
"""

import os
import shutil
import stat
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from moorage.runtime.syncing import sync

PRIVATE_FILE = 0o600
PASSABLE_FOLDER = 0o711

BLOCK_BYTES = 1 << 20


def ensure_folder(path: Path, *, parents: bool = False) -> None:
    if parents and not path.parent.exists():
        ensure_folder(path.parent, parents=True)
    with suppress(FileExistsError):
        path.mkdir(PASSABLE_FOLDER)
        sync(path.parent)
    let_pass(path)


def let_pass(folder: Path) -> None:
    mode = stat.S_IMODE(folder.stat().st_mode)
    if mode & 0o111 != 0o111:
        folder.chmod(mode | 0o111)


def remove_tree(path: Path) -> None:
    """A folder that is absent is removed already. Any other failure is raised."""
    if is_present(path):
        shutil.rmtree(path)
        sync(path.parent)


def is_present(path: Path) -> bool:
    """Unlike `Path.exists`, this never takes a fault for absence."""
    try:
        path.lstat()
    except FileNotFoundError:
        return False
    return True


def create_private(path: Path) -> BinaryIO:
    path.unlink(missing_ok=True)
    return os.fdopen(os.open(path, os.O_RDWR | os.O_CREAT | os.O_EXCL, PRIVATE_FILE), "r+b")


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """A private file that takes the place of `path` once the block has ended well."""
    draft = draft_of(path)
    try:
        with create_private(draft) as file:
            yield file
        publish(draft, path)
    finally:
        draft.unlink(missing_ok=True)


@contextmanager
def drafting(folder: Path) -> Iterator[Path]:
    """An empty private folder in which to put `folder` together. It goes when the block ends."""
    draft = draft_of(folder)
    remove_tree(draft)
    draft.mkdir(0o700)
    try:
        yield draft
    finally:
        remove_tree(draft)


@contextmanager
def making(folder: Path) -> Iterator[Path]:
    """A draft that becomes `folder` once the block has ended well."""
    with drafting(folder) as draft:
        yield draft
        draft.chmod(PASSABLE_FOLDER)
        publish(draft, folder)


def draft_of(path: Path) -> Path:
    """Where a file or folder is put together. A new attempt finds the remains of the last there."""
    return path.with_name(f".{path.name}.draft")


def publish(draft: Path, path: Path) -> None:
    """Give a finished file or folder its name. A folder that holds anything is never replaced."""
    if draft.is_dir():
        for each in draft.rglob("*"):
            if not each.is_symlink() and (each.is_file() or each.is_dir()):
                sync(each)
    sync(draft)
    draft.rename(path)
    sync(path.parent)


def blocks_of(stream: BinaryIO) -> Iterator[bytes]:
    while block := stream.read(BLOCK_BYTES):
        yield block


def write_sparse(blocks: Iterable[bytes], file: BinaryIO) -> None:
    """Write to a new file, and leave holes where a block is all zeros."""
    for block in blocks:
        if is_blank(block):
            file.seek(len(block), os.SEEK_CUR)
        else:
            file.write(block)
    file.truncate()


def is_blank(block: bytes) -> bool:
    return block == bytes(len(block))
