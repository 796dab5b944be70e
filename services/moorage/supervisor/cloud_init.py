"""User data and keys: for the hosts that need them, and back from the hosts when they were lost.

A host's name is always the subject's.
"""

import asyncio
import contextlib

import structlog

from moorage.bus.backoff import pauses
from moorage.bus.connection import Absent
from moorage.bus.responder import Call
from moorage.domain.errors import MoorageError, NotFound
from moorage.domain.guests.instances import Instance
from moorage.domain.ids import HostName, InstanceId
from moorage.ledger.side_stores.cloud_init import CloudInitStore, digest_of
from moorage.messages.records import Record
from moorage.messages.reports import CloudInit, FetchCloudInit
from moorage.runtime.service import Service
from moorage.state.secrets import own_copy_name

_SWEEP_EVERY_S = 600
_RETRY_S = 1
_HOST_TIMEOUT_S = 3
_BATCHES_AT_ONCE = 16

log = structlog.get_logger()


async def serve_cloud_init(service: Service) -> None:
    seeds = _Seeds(service)
    subject = service.bus.subjects.from_host("*", "cloud-init")
    await service.responder.answer(subject, FetchCloudInit, seeds.answer, "supervisor")
    service.keep_running(seeds.keep_complete())


class _Seeds:
    def __init__(self, service: Service) -> None:
        self._service = service
        self._cell = service.cell
        self._store = CloudInitStore(service.bus)
        self._was_paused = self._cell.is_paused
        self._to_sweep = asyncio.Event()
        service.follower.listen(self._notice)

    async def answer(self, request: FetchCloudInit, call: Call) -> CloudInit:
        await self._service.follower.catch_up()
        host = HostName(self._service.bus.subjects.host_in(call.subject))
        instance = self._cell.instances.get(request.instance)
        if (
            not instance
            or not (digest := instance.spec.cloud_init)
            or instance.id not in self._cell.instances_on[host]
        ):
            raise NotFound(f"{host} runs no such instance with user data")
        for name in (digest, own_copy_name(instance.id)):
            with contextlib.suppress(NotFound):
                return (await self._store.get(name)).for_instance(instance.name)
        with contextlib.suppress(Absent):
            if held := await self._take_back(instance):
                return held
        if not instance.ran_in_epoch:
            raise NotFound(
                f"the user data and keys of {instance.name} were lost before it first ran; "
                "delete it, and create it again"
            )
        # An empty seed still names the instance, so cloud-init leaves the guest as it set it up.
        log.warning("its user data is lost, so it gets an empty seed", instance=instance.name)
        return CloudInit()

    async def keep_complete(self) -> None:
        """Take back all that the store lacks, before the hosts that hold it can die."""
        retries = pauses(_RETRY_S, _SWEEP_EVERY_S)
        while True:
            self._to_sweep.clear()
            is_done = await self._sweep()
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(_SWEEP_EVERY_S if is_done else next(retries)):
                    await self._to_sweep.wait()
            if is_done or self._to_sweep.is_set():
                retries = pauses(_RETRY_S, _SWEEP_EVERY_S)

    async def _sweep(self) -> bool:
        """Whether every host that was asked has answered."""
        if not (digests := set(self._cell.instances_seeded_by.terms())):
            return True
        try:
            stored = await self._store.names()
        except MoorageError:
            return False
        lost, unanswered = iter(sorted(digests - stored)), set[InstanceId]()

        async def work() -> None:
            for digest in lost:
                for id in sorted(self._cell.instances_seeded_by[digest]):
                    if own_copy_name(id) in stored or id not in self._cell.instances:
                        continue
                    try:
                        held = await self._take_back(self._cell.instances[id])
                    except MoorageError:
                        unanswered.add(id)
                    else:
                        if held and digest_of(held) == digest:
                            break

        await asyncio.gather(*(work() for _ in range(_BATCHES_AT_ONCE)))
        return not unanswered

    async def _take_back(self, instance: Instance) -> CloudInit | None:
        """Store what one of the instance's hosts holds. Raises if a silent one may hold it."""
        bus, silence = self._service.bus, None
        for claim in instance.claims:
            subject = bus.subjects.to_host(claim.host, "cloud-init")
            try:
                held = await bus.request(
                    subject, FetchCloudInit(instance.id), CloudInit, _HOST_TIMEOUT_S
                )
            except NotFound:
                continue
            except MoorageError as error:
                silence = error
                continue
            # Or one host could choose what the batch's guests on other hosts run as root.
            is_genuine = digest_of(held) == instance.spec.cloud_init
            await self._store.put(held, None if is_genuine else own_copy_name(instance.id))
            log.info("took back user data", instance=instance.name, host=claim.host)
            return held
        if silence:
            raise silence
        return None

    def _notice(self, record: Record) -> None:
        # A pause means that the store has lost something, and resuming may adopt instances.
        if self._was_paused != self._cell.is_paused:
            self._was_paused = self._cell.is_paused
            self._to_sweep.set()
