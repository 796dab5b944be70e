"""What JetStream stores, in memory: the server's side of its streams and object stores."""

import functools
from collections import Counter
from dataclasses import dataclass, field
from datetime import datetime
from types import SimpleNamespace
from typing import NamedTuple

from nats.js import api, errors

from tests.simulator.clocks import Clock

_NAME_IN_USE = 10058
_SUBJECT_IS_TAKEN = 10065
_WRONG_LAST_SEQUENCE = 10071
_NOT_A_CLUSTER = 10074


class Stored(NamedTuple):
    seq: int
    subject: str
    data: bytes
    time: datetime


@dataclass(eq=False)
class StoredStream:
    """An object store is a stream too, of which only `objects` is simulated."""

    config: api.StreamConfig
    messages: dict = field(default_factory=dict)
    last_seq: int = 0
    size: int = 0
    objects: dict = field(default_factory=dict)
    cut: dict = field(default_factory=dict)
    """What its limit has dropped since NATS started."""

    @property
    def first_seq(self):
        return next(iter(self.messages), self.last_seq + 1)

    def since(self, seq):
        return [each for each in self.messages.values() if each.seq >= seq]

    def under(self, pattern):
        return [each for each in self.messages.values() if matches(pattern, each.subject)]

    def drop(self, messages):
        for each in messages:
            self.size -= len(self.messages.pop(each.seq).data)

    @property
    def room(self):
        most = self.config.max_msgs or -1
        return most - len(self.messages) if most > 0 else 1

    def keep_to_the_limit(self):
        while self.room < 0:
            self.cut[self.first_seq] = oldest = self.messages[self.first_seq]
            self.drop([oldest])

    def copy(self):
        return StoredStream(
            self.config, dict(self.messages), self.last_seq, self.size, dict(self.objects)
        )


class Store:
    def __init__(self, network):
        self.streams = {}
        self.copies = {}
        """All of the streams, as they were after each record of the ledger."""
        self.on_change = None
        """If set, it is called with each process that has changed a stream."""
        self.watcher = None
        """Called with the ledger's stream whenever that may have dropped records."""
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

    def put_back(self, streams):
        self.streams = _copy_of(streams)
        ledger = (each for each in streams.values() if _is_ledger(each))
        last = max((each.last_seq for each in ledger), default=0)
        self.copies = {seq: copy for seq, copy in self.copies.items() if seq <= last}

    def info(self, name, pattern=None):
        stream = self.stream(name)
        state = api.StreamState(
            messages=len(stream.messages),
            bytes=stream.size,
            subjects=Counter(each.subject for each in stream.under(pattern)) or None
            if pattern
            else None,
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
        stream = self.stream(config.name)
        if any(self._stream_of(each) not in (None, stream) for each in config.subjects or ()):
            raise errors.BadRequestError(code=400, err_code=_SUBJECT_IS_TAKEN)
        if stream.config.deny_purge and not config.deny_purge:
            raise errors.ServerError(code=500, description="can not cancel deny purge")
        stream.config = config
        self._keep_to_the_limit(stream)
        return self.info(config.name)

    def purge(self, name, pattern, first):
        if (stream := self.stream(name)).config.deny_purge:
            raise errors.ServerError(code=500, description="stream purge not permitted")
        stream.drop([each for each in stream.under(pattern) if not first or each.seq < first])
        stream.last_seq = max(stream.last_seq, (first or 0) - 1)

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
        if stream.config.max_msgs_per_subject == 1:
            stream.drop(stream.under(subject))
        if stream.room < 1 and stream.config.discard == api.DiscardPolicy.NEW:
            raise errors.ServiceUnavailableError(code=503, description="maximum messages exceeded")
        stream.last_seq += 1
        stream.size += len(data)
        stored = Stored(stream.last_seq, subject, data, self.clock.now())
        stream.messages[stored.seq] = stored
        self._keep_to_the_limit(stream)
        if _is_ledger(stream):
            if not stream.config.description:  # Or else a restore is filling it.
                self.copies[stored.seq] = _copy_of(self.streams)
            for listener in self.listeners:
                listener(data)
        for consumer, name in self._consumers.items():
            if name == stream.config.name:
                self._push(consumer, [stored])
        return api.PubAck(stream.config.name, stored.seq)

    def read(self, name, seq):
        return found(self.stream(name).messages, seq)

    def read_last(self, name, subject):
        if not (messages := self.stream(name).under(subject)):
            raise errors.NotFoundError
        return messages[-1]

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

    def bring_back_dropped_records(self):
        """As after `kill -9` on NATS."""
        for stream in self.streams.values():
            stream.messages, stream.cut = stream.cut | stream.messages, {}
            stream.size = sum(len(each.data) for each in stream.messages.values())
            self._keep_to_the_limit(stream)

    def _keep_to_the_limit(self, stream):
        if stream.room < 0:
            stream.keep_to_the_limit()
            if _is_ledger(stream):
                self.watcher(stream)

    def _stream_of(self, subject):
        for stream in self.streams.values():
            for pattern in stream.config.subjects or ():
                if matches(pattern, subject):
                    return stream
        return None

    def _push(self, consumer, stored):
        """Nothing mends a gap: the follower must, since a real consumer may fall silent too."""
        if consumer.connection.process.is_alive:
            messages = list(map(_as_delivered, stored))
            self._network.carry(consumer.connection, lambda: list(map(consumer.take, messages)))


def _is_ledger(stream):
    return any(subject.endswith(".ledger") for subject in stream.config.subjects or ())


def _copy_of(streams):
    return {name: stream.copy() for name, stream in streams.items()}


def _as_delivered(stored):
    metadata = SimpleNamespace(sequence=SimpleNamespace(stream=stored.seq), timestamp=stored.time)
    return SimpleNamespace(data=stored.data, metadata=metadata)


def found(things, name, error=errors.NotFoundError):
    if name not in things:
        raise error
    return things[name]


@functools.cache
def matches(pattern, subject):
    wanted, tokens = pattern.split("."), subject.split(".")
    if wanted[-1] == ">":
        wanted[-1:] = ["*"] * max(len(tokens) - len(wanted) + 1, 1)
    pairs = zip(wanted, tokens, strict=False)
    return len(wanted) == len(tokens) and all(each in ("*", token) for each, token in pairs)
