"""Core NATS in memory, under the real `Bus`, with all that a network does to messages and worse."""

import asyncio
import contextvars
import itertools
import re
from dataclasses import dataclass
from types import SimpleNamespace

import nats.errors

from tests.simulator.jetstream import JetStream
from tests.simulator.store import Store, matches

LATEST_S = 15.0
"""No message is later than this."""

_HOP_S = 0.0002, 0.002
_BOOT = re.compile(rb'"boot":"([^"]*)"')
_NO_RESPONDERS = object()


@dataclass(frozen=True)
class Weather:
    """The chance of each fault, for each message on each hop."""

    lost: float = 0
    late: float = 0
    repeated: float = 0


@dataclass(slots=True)
class Message:
    subject: str
    data: bytes
    reply: str = ""
    headers: dict | None = None
    metadata: object = None


_OF_SHARING = re.compile(r"\.(member\.|project\.|queue\.|usage\b|instance\.update)")
"""Draining these takes no time, so that they change no story of a cell with no projects."""
_OF_CONSOLES = re.compile(r"\.(console[.-]|instance\.console)")
"""No seed opens one, so draining these takes no time either."""


class Network:
    def __init__(self, dice, counts):
        self.weather = Weather()
        self.is_up = True
        self.store = Store(self)
        self.dice = dice
        self.counts = counts
        self.overhear = lambda subject, reply: None
        """Called with the subject of each request and its reply, as its caller gets that."""
        self.loop = asyncio.get_running_loop()
        self._outages = self._downs = self._new_store_since = 0
        self._connections = []
        self._subscriptions = []
        self._routes = {}
        self._inboxes = {}
        self._numbers = itertools.count()
        # A message on its way belongs to no process, and outlives its sender.
        self._wire = contextvars.Context()

    def connect(self, process, weather=None):
        self._connections.append(connection := Connection(self, process, weather))
        connection.is_connected = self.is_up
        return connection

    def go_down(self):
        self.is_up = False
        self._downs += 1
        self._outages += 1
        self.store.forget_consumers()
        for connection in self._connections:
            connection.is_connected = False

    def put_back(self, streams):
        """While NATS is down. Every connection has ended, and clients drop what is unsent."""
        self.store.put_back(streams)
        self._new_store_since = self._outages

    def come_up(self):
        self._downs -= 1
        self.is_up = not self._downs
        for connection in self._connections:
            self.later(self.dice.uniform(0, 0.5), connection.reconnect)

    def later(self, delay_s, callback, *args):
        self.loop.call_later(delay_s, callback, *args, context=self._wire)

    def carry(self, connection, arrive, *args, weather=None):
        """Take something between a connection and the server, in either direction."""
        if not connection.is_linked:
            return
        dice, weather = self.dice, connection.weather or weather or self.weather
        delay_s, luck = connection.next_hop_s(), dice.random()
        landing = connection, self._outages, arrive, args
        if (luck := luck - weather.lost) < 0:
            self.counts["messages lost"] += 1
            return
        if (luck := luck - weather.late) < 0:
            self.counts["messages late"] += 1
            delay_s = self._lateness_s()
        elif luck < weather.repeated:
            self.counts["messages repeated"] += 1
            self.later(self._lateness_s(), self._land, *landing)
        self.loop.call_later(delay_s, self._land, *landing, context=self._wire)

    def _lateness_s(self):
        return LATEST_S * self.dice.random() ** 3

    def _land(self, connection, outages, arrive, args):
        """Only a client that lives through an outage can have kept a message from before it."""
        is_kept = connection.process.is_alive and outages >= self._new_store_since
        if self.is_up and (outages == self._outages or is_kept):
            arrive(*args)

    def open_inbox(self, connection, answer):
        inbox = f"_INBOX.{next(self._numbers)}"
        self._inboxes[inbox] = connection, answer
        return inbox

    def close_inbox(self, inbox):
        del self._inboxes[inbox]

    def subscribe(self, subscription):
        self._subscriptions.append(subscription)
        for subject, subscribed in self._routes.items():
            if matches(subscription.subject, subject):
                subscribed.append(subscription)

    def unsubscribe(self, subscription):
        for subscribed in (self._subscriptions, *self._routes.values()):
            if subscription in subscribed:
                subscribed.remove(subscription)

    def forget(self, connection):
        def living(subscriptions):
            return [each for each in subscriptions if each.connection is not connection]

        self._subscriptions = living(self._subscriptions)
        self._routes = {subject: living(each) for subject, each in self._routes.items()}

    def route(self, message):
        """What the server does with a message that has reached it."""
        if message.subject.startswith("_INBOX"):
            self._answer(message.subject, message)
            return
        self.store.capture(message.subject, message.data)
        groups = {}
        for each in self._subscribed_to(message.subject):
            if each.connection.is_connected:
                groups.setdefault(each.queue or each, []).append(each)
        for members in groups.values():
            chosen = self.dice.choice(members)
            self.carry(chosen.connection, chosen.hear, message)
        if message.reply and not groups:
            self._answer(message.reply, _NO_RESPONDERS)

    def _answer(self, inbox, message):
        if waiting := self._inboxes.get(inbox):
            self.carry(waiting[0], waiting[1], message)

    def _subscribed_to(self, subject):
        if subject not in self._routes:
            self._routes[subject] = [s for s in self._subscriptions if matches(s.subject, subject)]
        return self._routes[subject]


class Connection:
    """As much of nats-py's client as Moorage uses."""

    max_payload = 1 << 20
    connected_server_version = SimpleNamespace(major=2, minor=10, patch=0)

    def __init__(self, network, process, weather):
        self.network = network
        self.process = process
        self.weather = weather
        self.connected_at = network.loop.time()
        self.heard_at = {}
        """When each boot of a machine last beat."""
        self.is_connected = True
        """What both ends believe. Across a cut cable, they are wrong for a while."""
        self.stats = {"reconnects": 0}
        self.servers = ["nats"]
        self._cuts = 0
        self._busy_until = 0

    @property
    def is_linked(self):
        return self.is_connected and not self._cuts

    def next_hop_s(self):
        """In fair weather, a connection keeps its messages in order."""
        now = self.network.loop.time()
        self._busy_until = max(now + self.network.dice.uniform(*_HOP_S), self._busy_until + 1e-6)
        return self._busy_until - now

    def cut(self, noticed_in_s):
        self._cuts += 1
        self.network.later(noticed_in_s, self._notice)

    def mend(self):
        self._cuts -= 1
        self.reconnect()

    def reconnect(self):
        if self.network.is_up and not self._cuts and not self.is_connected:
            self.is_connected = True
            self.connected_at = self.network.loop.time()
            self.stats["reconnects"] += 1

    def _notice(self):
        if self._cuts:
            self.is_connected = False
            if not self.process.is_alive:
                self.network.forget(self)

    async def publish(self, subject, payload=b"", reply="", headers=None):
        self.network.carry(self, self.network.route, Message(subject, payload, reply, headers))

    async def request(self, subject, payload, timeout, headers=None):
        answer, give = self.expect(timeout)
        inbox = self.network.open_inbox(self, give)
        try:
            await self.publish(subject, payload, inbox, headers)
            reply = await answer
        finally:
            self.network.close_inbox(inbox)
        if reply is _NO_RESPONDERS:
            raise nats.errors.NoRespondersError
        self.network.overhear(subject, reply.data)
        return reply

    def expect(self, timeout_s):
        """A future, and the function that settles it. The first answer counts."""
        answer = self.network.loop.create_future()

        def give(outcome):
            timer.cancel()
            if not answer.done():
                is_error = isinstance(outcome, Exception)
                (answer.set_exception if is_error else answer.set_result)(outcome)

        timer = self.network.loop.call_later(timeout_s, lambda: give(nats.errors.TimeoutError()))
        return answer, give

    async def subscribe(self, subject, queue="", cb=None):
        subscription = self.listen(cb, self.network.unsubscribe, subject, queue)
        self.network.subscribe(subscription)
        return subscription

    def listen(self, receive, ended, subject="", queue=""):
        return Subscription(self, receive, ended, subject, queue)

    async def flush(self):
        await asyncio.sleep(_HOP_S[1])

    def jetstream(self, timeout=5):
        return JetStream(self, timeout)


class Subscription:
    """As in nats-py, one task hands over its messages, one at a time."""

    def __init__(self, connection, receive, ended, subject, queue):
        self.connection = connection
        self.subject = subject
        self.queue = queue
        self._ended = ended
        self._waiting = asyncio.Queue()
        self._task = asyncio.create_task(self._hand_over(receive))

    def hear(self, message):
        if message.subject.endswith(".beat"):
            boot = _BOOT.search(message.data)[1].decode()
            self.connection.heard_at[boot] = self.connection.network.loop.time()
        self.take(message)

    def take(self, message):
        self._waiting.put_nowait(message)

    async def drain(self):
        self._end()
        if not (_OF_SHARING.search(self.subject) or _OF_CONSOLES.search(self.subject)):
            await self.connection.flush()

    async def unsubscribe(self):
        self._end()
        self._task.cancel()

    def _end(self):
        if ended := self._ended:
            self._ended = None
            ended(self)

    async def _hand_over(self, receive):
        while True:
            try:
                await receive(await self._waiting.get())
            except Exception as error:
                self.connection.network.loop.fail(error)
