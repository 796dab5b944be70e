"""A serial console on standard input and output.

Both are used from threads. They may be files, which no event loop can watch, and the session must
live on while either blocks.
"""

import asyncio
import contextlib
import os
import select
import sys
import termios
import time
import tty
from collections.abc import Iterator

from moorage.bus.tasks import race
from moorage.cli.render.console import ConsolePrinter
from moorage.cli.render.output import note
from moorage.client import Conflict, Console
from moorage.domain.guests.consoles import MAX_WRITE_BYTES

_STDIN, _STDOUT = 0, 1
_LEAVE = b"\x1d"
_LAST_KEYS_S = 1
_QUIET_S = 2
_ORDINARY_SCREEN = (
    b"\x1b[?1047l"  # The main screen,
    b"\x1b7\x1b[r\x1b8"  # all of which scrolls,
    b"\x1b(B\x1b[0m\x1b[?7;25h"  # with plain text that wraps, a cursor,
    b"\x1b>\x1b[?1;1000;1002;1003;1004;1006;2004l"  # and ordinary keys, mouse and pasting.
)


async def attach_terminal(console: Console, name: str, *, as_json: bool) -> None:
    output = _Output(console, as_json=as_json)
    if not os.isatty(_STDIN):
        await race(output.show(), _pass_input(console, output))
        return
    keys = asyncio.Queue[bytes]()
    with _raw_terminal(f"This is the serial console of {name}. Press Enter; Ctrl-] leaves."):
        try:
            await race(output.show(), _read_keys(keys), _type(keys, console))
        finally:
            if os.isatty(_STDOUT) and not as_json:
                with contextlib.suppress(OSError):
                    os.write(_STDOUT, _ORDINARY_SCREEN + b"\r\n")


class _Output:
    def __init__(self, console: Console, *, as_json: bool) -> None:
        self._console = console
        self._print = ConsolePrinter(as_json=True).print if as_json else _write
        self._is_printing = False
        self._quiet_since = 0.0

    async def show(self) -> None:
        async for data in self._console:
            self._is_printing = True
            await asyncio.to_thread(self._print, data)
            self._is_printing, self._quiet_since = False, time.monotonic()

    async def until_quiet(self) -> None:
        self._quiet_since = time.monotonic()
        while self._is_printing or time.monotonic() - self._quiet_since < _QUIET_S:  # noqa: ASYNC110
            await asyncio.sleep(_QUIET_S / 10)


async def _pass_input(console: Console, output: _Output) -> None:
    """Every byte is the guest's. After the last, the guest gets time to answer."""
    while data := await asyncio.to_thread(_read):
        await _send(console, data)
    await output.until_quiet()


async def _read_keys(keys: asyncio.Queue[bytes]) -> None:
    """It never waits for the guest or the cell, so that Ctrl-] always works."""
    while data := await asyncio.to_thread(_read):
        typed, leave, _ = data.partition(_LEAVE)
        keys.put_nowait(typed)
        if leave:
            break
    with contextlib.suppress(TimeoutError):
        await asyncio.wait_for(keys.join(), _LAST_KEYS_S)


async def _type(keys: asyncio.Queue[bytes], console: Console) -> None:
    while True:
        typed = [await keys.get(), *(keys.get_nowait() for _ in range(keys.qsize()))]
        await _send(console, b"".join(typed))
        for _ in typed:
            keys.task_done()


async def _send(console: Console, data: bytes) -> None:
    # The reading meets the session's end too, once it has shown the guest's last words.
    try:
        await console.write(data)
    except Conflict:
        await asyncio.Future()


@contextlib.contextmanager
def _raw_terminal(greeting: str) -> Iterator[None]:
    before = termios.tcgetattr(_STDIN)
    try:
        tty.setraw(_STDIN, termios.TCSANOW)
        note(greeting)
        print(end="\r", file=sys.stderr, flush=True)
        yield
    finally:
        with contextlib.suppress(termios.error):  # The terminal has gone.
            # A guest can have the terminal answer it, and no such answer may reach the shell.
            termios.tcflush(_STDIN, termios.TCIFLUSH)
            termios.tcsetattr(_STDIN, termios.TCSANOW, before)


def _read() -> bytes:
    select.select([_STDIN], [], [])  # Another program may have left it non-blocking.
    return os.read(_STDIN, MAX_WRITE_BYTES)


def _write(data: bytes) -> None:
    while data:
        select.select([], [_STDOUT], [])
        data = data[os.write(_STDOUT, data) :]
