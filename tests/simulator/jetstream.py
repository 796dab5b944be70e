"""As much of nats-py's JetStream context as Moorage uses, over the store in memory.

Each call crosses the network twice, so an append may land and go unanswered, land after its caller
gave up, land twice, or never land.
"""

import secrets
from types import SimpleNamespace

import nats.errors
from nats.js import api, errors

from tests.simulator.clocks import wall_clock
from tests.simulator.store import found


class JetStream:
    def __init__(self, connection, timeout_s):
        self._connection = connection
        self._network = connection.network
        self._store = connection.network.store
        self._timeout_s = timeout_s

    async def stream_info(self, name, subjects_filter=None):
        return await self.ask(self._store.info, name, subjects_filter)

    async def add_stream(self, config, **changes):
        return await self.ask(self._store.add_stream, config.evolve(**changes))

    async def update_stream(self, config, **changes):
        return await self._change(self._store.update_stream, config.evolve(**changes))

    async def delete_stream(self, name):
        await self.ask(self._store.delete_stream, name)

    async def add_consumer(self, name, config):
        return await self.ask(self._store.tell_time, name)

    async def get_msg(self, name, seq):
        return await self.ask(self._store.read, name, seq)

    async def get_last_msg(self, name, subject):
        return await self.ask(self._store.read_last, name, subject)

    async def purge_stream(self, name, seq=None, subject=">"):
        await self._change(self._store.purge, name, subject, seq)

    async def publish(self, subject, payload=b"", headers=None):
        after = (headers or {}).get(api.Header.EXPECTED_LAST_SEQUENCE.value)
        gave_up = False

        def append():
            stored = self._store.append(subject, payload, after)
            self._network.counts["appends that landed after their time-out"] += gave_up
            return stored

        try:
            return await self._change(append, weather=self._store.append_weather)
        except nats.errors.TimeoutError:
            gave_up = True
            self._network.counts["appends of unknown outcome"] += 1
            raise

    async def subscribe(self, subject, *, stream, cb, config, **_):
        consumer = self._connection.listen(cb, self._store.end_consumer)
        try:
            await self.ask(self._store.consume, stream, consumer, config.opt_start_seq)
        except nats.errors.Error:
            await consumer.unsubscribe()
            raise
        return consumer

    async def create_object_store(self, bucket, replicas):
        config = api.StreamConfig(f"OBJ_{bucket}", subjects=[f"$O.{bucket}.{n}.>" for n in "CM"])
        await self.add_stream(config, num_replicas=replicas)

    async def object_store(self, bucket):
        await self.stream_info(f"OBJ_{bucket}")
        return ObjectStore(self, self._network, bucket)

    async def _change(self, call, *args, weather=None):
        def change():
            outcome = call(*args)
            if self._store.on_change:
                self._store.on_change(self._connection.process)
            return outcome

        return await self.ask(change, weather=weather)

    async def ask(self, call, *args, weather=None):
        """Have the server run `call`, and wait for what it returns or raises."""
        answer, give = self._connection.expect(self._timeout_s)

        def serve():
            try:
                outcome = call(*args)
            except nats.errors.Error as error:
                outcome = error
            self._network.carry(self._connection, give, outcome, weather=weather)

        self._network.carry(self._connection, serve, weather=weather)
        return await answer


class ObjectStore:
    def __init__(self, jetstream, network, bucket):
        self._jetstream = jetstream
        self._network = network
        self._bucket = bucket

    async def status(self):
        return SimpleNamespace(stream_info=await self._jetstream.stream_info(f"OBJ_{self._bucket}"))

    async def put(self, name, data, meta=None):
        """As in nats-py, an object's time is what its writer's clock says."""
        info = api.ObjectInfo(
            name=name,
            bucket=self._bucket,
            nuid=secrets.token_hex(8),
            size=len(data),
            mtime=wall_clock().isoformat(),
            description=meta and meta.description,
        )
        await self._ask(dict.update, {name: SimpleNamespace(info=info, data=data)})
        self._network.counts[f"objects stored in {self._bucket}"] += 1
        return info

    async def get(self, name, writeinto=None):
        stored = await self._ask(found, name, errors.ObjectNotFoundError)
        self._network.counts[f"objects loaded from {self._bucket}"] += 1
        if writeinto:
            writeinto.write(stored.data)
        return stored

    async def get_info(self, name):
        return (await self._ask(found, name, errors.ObjectNotFoundError)).info

    async def delete(self, name):
        await self.get_info(name)
        await self._ask(dict.pop, name, None)

    async def list(self, ignore_deletes):
        if infos := await self._ask(lambda objects: [each.info for each in objects.values()]):
            return infos
        raise errors.NotFoundError

    async def _ask(self, call, *args):
        store = self._network.store
        return await self._jetstream.ask(lambda: call(store.bucket(self._bucket).objects, *args))
