"""An event loop with no I/O, whose clock jumps to the next timer.

Every callback belongs to a simulated process. Those of one that is frozen or killed are not run,
so a crash is `kill -9`: no `finally` tidies up after it.
"""

import asyncio
import contextvars
import functools
import heapq
import itertools
from collections import deque

_process = contextvars.ContextVar("process", default=None)

# More than any burst of honest work, by far. Past it, something is spinning.
_MOST_STEPS_IN_AN_INSTANT = 200_000


class Livelock(Exception):
    pass


def current_process():
    return _process.get()


class Process:
    def __init__(self, name, clock=None):
        self.name = name
        self.clock = clock
        """Its machine's, if that can be wrong."""
        self.is_running = True
        self.is_alive = True
        self._loop = asyncio.get_running_loop()
        self._held = []

    def spawn(self, work):
        context = contextvars.Context()
        context.run(_process.set, self)
        return self._loop.create_task(work, context=context)

    def kill(self):
        self.is_running = self.is_alive = False

    def freeze(self):
        self.is_running = False

    def thaw(self):
        if self.is_alive:
            self.is_running = True
            self._loop._ready.extend(self._held)
            self._held.clear()


class _Handle:
    __slots__ = ("args", "callback", "context")

    def __init__(self, callback, args, context):
        self.callback = callback
        self.args = args
        self.context = contextvars.copy_context() if context is None else context

    def cancel(self):
        self.callback = self.args = None


class _Task(asyncio.Task):
    """A task group keeps its tasks in a set, whose order must not follow their addresses."""

    def __init__(self, work, number, **options):
        self._number = number
        super().__init__(work, **options)

    def __hash__(self):
        return self._number


class VirtualLoop(asyncio.AbstractEventLoop):
    def __init__(self):
        self.steps = 0
        self.after_step = None
        """If set, it is called once when the running callback has returned."""
        self._now = 0.0
        self._ready = deque()
        self._timers = []
        self._numbers = itertools.count()
        self._tasks = set()
        self._stopped = set()
        self._failure = None
        self._is_closed = False
        # Every future asks for these two, and neither then costs a call of Python.
        self.create_future = functools.partial(asyncio.Future, loop=self)
        self.get_debug = bool

    def run(self, work):
        """Run `work` to its end, or raise the first thing that anyone gave to `fail`."""
        outer = asyncio._get_running_loop()
        asyncio._set_running_loop(self)
        try:
            main = self.create_task(work, context=contextvars.Context())
            while not main.done():
                self._run_an_instant()
                if self._failure:
                    raise self._failure
                if not main.done():
                    self._advance()
            return main.result()
        finally:
            self._unwind()
            asyncio._set_running_loop(outer)

    def fail(self, error):
        self._failure = self._failure or error

    def leap(self, seconds):
        """Let time pass in which nothing runs, as if every machine had been suspended."""
        self._now += seconds

    def _run_an_instant(self):
        ready, limit = self._ready, self.steps + _MOST_STEPS_IN_AN_INSTANT
        while ready and not self._failure:
            handle = ready.popleft()
            if handle.callback is None:
                continue
            process = handle.context.get(_process)
            if process and not process.is_running:
                process._held.append(handle)
                self._stopped.add(process)
                continue
            self.steps += 1
            if self.steps > limit:
                raise Livelock(f"{process.name if process else 'the simulator'} never waits")
            handle.context.run(handle.callback, *handle.args)
            if check := self.after_step:
                self.after_step = None
                check()

    def _advance(self):
        timers = self._timers
        while timers[0][2].callback is None:
            heapq.heappop(timers)
        self._now = max(self._now, timers[0][0])
        while timers and timers[0][0] <= self._now:
            self._ready.append(heapq.heappop(timers)[2])

    def _unwind(self):
        """End every task now. The garbage collector would, in the middle of another seed."""
        self._is_closed = True
        for process in self._stopped:
            self._ready.extend(process._held)
        for _ in range(100):
            for task in list(self._tasks):
                task.cancel()
            for _ in range(_MOST_STEPS_IN_AN_INSTANT):
                if not self._ready:
                    break
                if (handle := self._ready.popleft()).callback:
                    handle.context.run(handle.callback, *handle.args)
            if not self._tasks:
                return
        raise Livelock(f"a task ignores its cancellation: {next(iter(self._tasks))}")

    # What asyncio asks of a loop.

    def time(self):
        return self._now

    def call_soon(self, callback, *args, context=None):
        self._ready.append(handle := _Handle(callback, args, context))
        return handle

    def call_at(self, when, callback, *args, context=None):
        handle = _Handle(callback, args, context)
        heapq.heappush(self._timers, (when, next(self._numbers), handle))
        return handle

    def call_later(self, delay, callback, *args, context=None):
        handle = _Handle(callback, args, context)
        heapq.heappush(self._timers, (self._now + delay, next(self._numbers), handle))
        return handle

    def run_in_executor(self, executor, call, *args):
        async def in_a_thread():
            await asyncio.sleep(0.01)
            return call(*args)

        return self.create_task(in_a_thread())

    def create_task(self, work, **options):
        task = _Task(work, next(self._numbers), loop=self, **options)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return task

    def call_exception_handler(self, context):
        self.fail(context.get("exception") or RuntimeError(context["message"]))

    def is_closed(self):
        return self._is_closed
