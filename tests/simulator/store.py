"""What JetStream stores, in memory: the server's side of its streams and object stores."""

from dataclasses import dataclass, field, replace
from datetime import datetime
from types import SimpleNamespace
from typing import NamedTuple

from nats.js import api, errors

from tests.simulator.clocks import Clock

_NAME_IN_USE = 10058
_WRONG_LAST_SEQUENCE = 10071
_NOT_A_CLUSTER = 10074


class Stored(NamedTuple):
    seq: int
    data: bytes
    time: datetime


@dataclass
class StoredStream:
    """An object store is a stream too, of which only `objects` is simulated."""

    config: api.StreamConfig
    messages: list = field(default_factory=list)
    last_seq: int = 0
    size: int = 0
    objects: dict = field(default_factory=dict)

    @property
    def first_seq(self):
        return self.last_seq - len(self.messages) + 1

    def since(self, seq):
        return self.messages[max(seq - self.first_seq, 0) :]

    def copy(self):
        return replace(self, messages=list(self.messages), objects=dict(self.objects))


class Store:
    def __init__(self, network):
        self.streams = {}
        self.clock = Clock()
        self.most_ahead_s = 0
        """Of all the times that it has told."""
        self.append_weather = None
        """If set, it is what appends and their answers meet."""
        self.listeners = []
        """Those outside the network, who are given each record the moment that it is stored."""
        self._network = network
        self._consumers = {}
        """The name of each one's stream."""

    def stream(self, name):
        return found(self.streams, name)

    def bucket(self, name):
        return self.stream(f"OBJ_{name}")

    def copy(self):
        return {name: stream.copy() for name, stream in self.streams.items()}

    def info(self, name):
        stream = self.stream(name)
        state = api.StreamState(
            messages=len(stream.messages),
            bytes=stream.size,
            first_seq=stream.first_seq if stream.last_seq else 0,
            last_seq=stream.last_seq,
            consumer_count=0,
        )
        return api.StreamInfo(config=stream.config, state=state)

    def add_stream(self, config):
        if (config.num_replicas or 1) > 1:
            raise errors.ServerError(code=500, err_code=_NOT_A_CLUSTER)
        if self.streams.setdefault(config.name, StoredStream(config)).config != config:
            raise errors.BadRequestError(code=400, err_code=_NAME_IN_USE)
        return self.info(config.name)

    def update_stream(self, config):
        self.stream(config.name).config = config
        return self.info(config.name)

    def delete_stream(self, name):
        del self.streams[self.stream(name).config.name]
        self._consumers = {each: of for each, of in self._consumers.items() if of != name}

    def capture(self, subject, data):
        """A plain message on a stream's subject is stored too."""
        if self._stream_of(subject):
            self.append(subject, data, after=None)

    def append(self, subject, data, after):
        if not (stream := self._stream_of(subject)):
            raise errors.NoStreamResponseError
        if after is not None and int(after) != stream.last_seq:
            self._network.counts["appends that lost a race"] += 1
            raise errors.BadRequestError(code=400, err_code=_WRONG_LAST_SEQUENCE)
        stream.last_seq += 1
        stream.size += len(data)
        stream.messages.append(stored := Stored(stream.last_seq, data, self.clock.now()))
        for listener in list(self.listeners) if subject.endswith(".ledger") else ():
            listener(data)
        for consumer, name in self._consumers.items():
            if name == stream.config.name:
                self._push(consumer, [stored])
        return api.PubAck(stream.config.name, stored.seq)

    def read(self, name, seq):
        stream = self.stream(name)
        if not stream.first_seq <= seq <= stream.last_seq:
            raise errors.NotFoundError
        return stream.messages[seq - stream.first_seq]

    def consume(self, name, consumer, first):
        messages = self.stream(name).since(first)
        self._consumers[consumer] = name
        self._push(consumer, messages)

    def tell_time(self, name):
        """By dating a consumer, of which nothing else is simulated."""
        self.stream(name)
        self.most_ahead_s = max(self.most_ahead_s, self.clock.ahead_s)
        return SimpleNamespace(created=self.clock.now())

    def end_consumer(self, consumer):
        self._consumers.pop(consumer, None)

    def forget_consumers(self):
        self._consumers.clear()

    def _stream_of(self, subject):
        for stream in self.streams.values():
            if subject in (stream.config.subjects or ()):
                return stream
        return None

    def _push(self, consumer, stored):
        """Nothing mends a gap: the follower must, since a real consumer may fall silent too."""
        if consumer.connection.process.is_alive:
            messages = list(map(_as_delivered, stored))
            self._network.carry(consumer.connection, lambda: list(map(consumer.take, messages)))


def _as_delivered(stored):
    metadata = SimpleNamespace(sequence=SimpleNamespace(stream=stored.seq), timestamp=stored.time)
    return SimpleNamespace(data=stored.data, metadata=metadata)


def found(things, name, error=errors.NotFoundError):
    if name not in things:
        raise error
    return things[name]
