"""Connections to libvirtd, and what its errors mean to the agent. Everything here blocks."""

import contextlib
import functools
import re
import threading
import traceback
from collections.abc import Callable
from typing import TypeVar

import libvirt

from moorage.agent.errors import DiskLocked, HostError, NotNow

T = TypeVar("T")

KEEPALIVE_S, KEEPALIVE_MISSES = 5, 5

# libvirt has no code for it, and only passes QEMU's words on. A hot-plug's lack the file's name.
_LOCKED = re.compile(
    r'Failed to get (?:shared )?"[a-z ]+" lock(?:\s+Is another process using the image \[(.*)\])?'
)


@functools.cache
def prepare_library() -> None:
    """Set up what libvirt has one of in a process. It must precede the first connection."""
    # Every error is raised as well, so libvirt need not print it.
    libvirt.registerErrorHandler(lambda _context, _error: None, None)
    libvirt.virEventRegisterDefaultImpl()

    def deliver_events() -> None:
        while True:
            libvirt.virEventRunDefaultImpl()

    threading.Thread(target=deliver_events, name="libvirt events", daemon=True).start()


def connected(uri: str, call: Callable[[libvirt.virConnect], T]) -> T:
    """Make `call` on a connection of its own, which costs about a millisecond.

    libvirtd serves five calls at a time on one connection, so five slow starts would stall a
    shared one. And a new connection is never one that a restart of the daemon has broken.
    """
    try:
        connection = libvirt.open(uri)
    except libvirt.libvirtError as error:
        raise NotNow(f"libvirtd cannot be reached: {error}") from error
    try:
        return call(connection)
    except libvirt.libvirtError as error:
        _drop_handles(error)
        if not _answers(connection):
            raise NotNow(f"the connection to libvirtd dropped: {error}") from error
        if error.get_error_code() == libvirt.VIR_ERR_OPERATION_TIMEOUT:
            raise NotNow(f"the domain is busy: {error}") from error
        if locked := _LOCKED.search(str(error)):
            raise DiskLocked(locked[1] or "the disk") from error
        raise HostError(str(error)) from error
    except Exception as error:
        _drop_handles(error)
        raise
    finally:
        with contextlib.suppress(libvirt.libvirtError):
            connection.close()


def visiting(address: str, call: Callable[[libvirt.virConnect], T]) -> T:
    """Make `call` on another host's daemon, which is not waited for as this host's is."""

    def watchfully(connection: libvirt.virConnect) -> T:
        connection.setKeepAlive(KEEPALIVE_S, KEEPALIVE_MISSES)
        return call(connection)

    try:
        return connected(address, watchfully)
    except NotNow as error:
        raise HostError(f"{address}: {error}") from error


def _answers(connection: libvirt.virConnect) -> bool:
    try:
        connection.getLibVersion()
    except libvirt.libvirtError:
        return False
    return True


def _drop_handles(error: BaseException | None) -> None:
    """A handle left in a traceback would close its connection later, on the event loop."""
    while error is not None:
        traceback.clear_frames(error.__traceback__)
        error = error.__context__
