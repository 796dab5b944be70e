"""Reading another host's files through its libvirt. Everything here blocks.

libvirt serves only the volumes of its storage pools, so a file's folder is made a transient pool
for as long as the file is read.
"""

import contextlib
from collections.abc import Callable
from pathlib import PurePath
from xml.etree.ElementTree import Element, SubElement, tostring

import libvirt

from moorage.agent.errors import HostError
from moorage.domain.guests.transfers import FileDigest
from moorage.domain.ids import InstanceId
from moorage.domain.sizes import MIB

# libvirt's client keeps in memory all that arrives faster than it is written. This bounds that.
RANGE_BYTES = 128 * MIB
_AT_A_HOLE = -3

Write = Callable[[int, bytes], None]


def download(
    connection: libvirt.virConnect, id: InstanceId, source: FileDigest, write: Write
) -> None:
    """Call `write` with each piece and its offset, in order. An empty piece ends a hole."""
    drop_pool(connection, id)
    try:
        download_kept(connection, id, source, write)
    finally:
        drop_pool(connection, id)


def download_kept(
    connection: libvirt.virConnect, id: str, source: FileDigest, write: Write
) -> None:
    """For a folder that never changes. Other hosts may be reading it too, so its pool stays."""
    path = PurePath(source.path)
    try:
        pool = connection.storagePoolCreateXML(_pool_xml(id, path.parent))
    except libvirt.libvirtError:
        if _pool_name(id) not in connection.listStoragePools():
            raise
        pool = connection.storagePoolLookupByName(_pool_name(id))
    volume = pool.storageVolLookupByName(path.name)
    for start in range(0, source.size_bytes, RANGE_BYTES):
        end = min(start + RANGE_BYTES, source.size_bytes)
        if _read_range(connection.newStream(), volume, start, end, write) != end:
            raise HostError(f"{path} is not the size that it was")


def drop_pool(connection: libvirt.virConnect, id: str) -> None:
    """The files stay. There is usually no such pool, and a daemon may have no storage driver."""
    with contextlib.suppress(libvirt.libvirtError):
        connection.storagePoolLookupByName(_pool_name(id)).destroy()


def _read_range(
    stream: libvirt.virStream, volume: libvirt.virStorageVol, at: int, end: int, write: Write
) -> int:
    volume.download(stream, at, end - at, libvirt.VIR_STORAGE_VOL_DOWNLOAD_SPARSE_STREAM)
    try:
        while piece := stream.recvFlags(MIB, libvirt.VIR_STREAM_RECV_STOP_AT_HOLE):
            if piece == _AT_A_HOLE:
                at, piece = at + stream.recvHole(), b""
            if at + len(piece) > end:
                raise HostError("more was sent than was asked for")
            write(at, piece)
            at += len(piece)
        stream.finish()
    except Exception:
        with contextlib.suppress(libvirt.libvirtError):
            stream.abort()
        raise
    return at


def _pool_xml(id: str, folder: PurePath) -> str:
    pool = Element("pool", type="dir")
    SubElement(pool, "name").text = _pool_name(id)
    SubElement(SubElement(pool, "target"), "path").text = str(folder)
    return tostring(pool, encoding="unicode")


def _pool_name(id: str) -> str:
    return f"moorage-{id}"
