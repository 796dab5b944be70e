"""Follows libvirtd's events, across its restarts."""

import asyncio
import contextlib
import threading
from collections.abc import Callable
from typing import Any

import libvirt
import structlog

from moorage.agent.errors import HostError, NotNow
from moorage.agent.hypervisor.connection import KEEPALIVE_MISSES, KEEPALIVE_S, connected

log = structlog.get_logger()

_RETRY_S = 0.5


class Subscription:
    """One `watch`. A thread holds its connection, and `changed` is called on the event loop.

    `signalled` is kept up to date with the domains whose QEMU was ended by a signal that it could
    catch. libvirt's state calls that a shutdown, and its log does not always name the sender.
    """

    def __init__(
        self, uri: str, changed: Callable[[str | None], None], signalled: set[str]
    ) -> None:
        self._uri = uri
        self._changed = changed
        self._signalled = signalled
        self._loop = asyncio.get_running_loop()
        self._cancelled = threading.Event()
        self._woken = threading.Event()
        self._connected = True

    async def follow(self) -> None:
        threading.Thread(target=self._stay_connected, name="libvirt watch", daemon=True).start()
        try:
            await asyncio.Event().wait()
        finally:
            self._cancelled.set()
            self._woken.set()

    def _stay_connected(self) -> None:
        while not self._cancelled.is_set():
            try:
                connected(self._uri, self._listen)
            except (HostError, NotNow) as error:
                if self._connected:
                    log.warning("waiting for libvirtd", reason=str(error))
                self._connected = False
            self._cancelled.wait(_RETRY_S)

    def _listen(self, connection: libvirt.virConnect) -> None:
        self._woken.clear()
        with contextlib.ExitStack() as undo:
            connection.setKeepAlive(KEEPALIVE_S, KEEPALIVE_MISSES)
            connection.registerCloseCallback(lambda *_: self._woken.set(), None)
            # A callback holds its connection open until it is taken back.
            undo.callback(_quietly, connection.unregisterCloseCallback)
            for event, callback in (
                (libvirt.VIR_DOMAIN_EVENT_ID_LIFECYCLE, self._on_lifecycle),
                (libvirt.VIR_DOMAIN_EVENT_ID_DEVICE_ADDED, self._on_device),
                (libvirt.VIR_DOMAIN_EVENT_ID_DEVICE_REMOVED, self._on_device),
            ):
                handle = connection.domainEventRegisterAny(None, event, callback, None)
                undo.callback(_quietly, connection.domainEventDeregisterAny, handle)
            if not self._connected:
                log.info("libvirtd is back")
            self._connected = True
            self._tell(None)
            if not self._cancelled.is_set():
                self._woken.wait()

    def _on_lifecycle(
        self, _connection: object, domain: libvirt.virDomain, event: int, detail: int, _: object
    ) -> None:
        id = domain.UUIDString()
        if event == libvirt.VIR_DOMAIN_EVENT_SHUTDOWN:
            if detail == libvirt.VIR_DOMAIN_EVENT_SHUTDOWN_HOST:
                self._signalled.add(id)
        elif event in (libvirt.VIR_DOMAIN_EVENT_STARTED, libvirt.VIR_DOMAIN_EVENT_UNDEFINED):
            self._signalled.discard(id)
        self._tell(id)

    def _on_device(self, _connection: object, domain: libvirt.virDomain, *_: object) -> None:
        self._tell(domain.UUIDString())

    def _tell(self, id: str | None) -> None:
        def deliver() -> None:
            if not self._cancelled.is_set():
                self._changed(id)

        # The loop may have closed since this subscription was cancelled.
        with contextlib.suppress(RuntimeError):
            self._loop.call_soon_threadsafe(deliver)


def _quietly(call: Callable[..., Any], *arguments: object) -> None:
    with contextlib.suppress(libvirt.libvirtError):
        call(*arguments)
