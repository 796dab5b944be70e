"""A simulated guest's consoles: a shell of a few words, and a VNC server with a test picture."""

import asyncio
import struct
from collections.abc import Callable, Generator

from moorage.agent.consoles.backlog import Backlog
from moorage.domain.guests.consoles import ConsoleKind
from moorage.simulation.hardware.domains import SimDomain

_MAX_LINE_BYTES = 4096
_MAX_LOG_CHARS = 16 * 1024
_HELP = b"This guest is simulated. It knows echo, hostname and poweroff.\r\n"
_WIDTH, _HEIGHT, _SQUARE = 320, 200, 40

Program = Generator[int, bytes, None]
"""It yields how many bytes it needs next, and is sent them."""


class SimConsole:
    def __init__(self, domain: SimDomain, kind: ConsoleKind, power_off: Callable[[], None]):
        self.domain, self.kind = domain, kind
        self.is_open = True
        self._output = Backlog()
        self._input = bytearray()
        self._changed = asyncio.Event()
        name = domain.spec.name.encode()
        self._program = (
            _shell(name, self.say, power_off) if kind == "serial" else _vnc_server(name, self.say)
        )
        self._needed = next(self._program)

    async def read(self, limit: int) -> bytes:
        return await self._output.read(limit)

    async def write(self, data: bytes) -> None:
        # QEMU serves the screen of a paused guest, which reads nothing from its serial port.
        while self.is_open and self.kind == "serial" and self.domain.state == "paused":
            self._changed.clear()
            await self._changed.wait()
        self._input += data
        while self.is_open and len(self._input) >= self._needed:
            taken = bytes(self._input[: self._needed])
            del self._input[: self._needed]
            try:
                self._needed = self._program.send(taken)
            except StopIteration:
                self.close()

    def close(self) -> None:
        self.is_open = False
        self._output.end()
        self._changed.set()

    def say(self, data: bytes) -> None:
        self._output.add(data)
        if self.kind == "serial" and len(self.domain.console) < _MAX_LOG_CHARS:
            self.domain.console += data.decode(errors="replace")

    def look(self, *, is_daemon_up: bool) -> None:
        """The serial port goes through libvirtd. The screen is QEMU's own."""
        if not (self.domain.active and (is_daemon_up or self.kind == "vnc")):
            self.close()
        self._changed.set()


class SimConsoles:
    def __init__(self) -> None:
        self._all: list[SimConsole] = []

    def open(
        self, domain: SimDomain, kind: ConsoleKind, power_off: Callable[[], None]
    ) -> SimConsole:
        for each in self._all:
            if each.domain is domain and each.kind == kind == "serial":
                each.close()
        self._all = [*self.held(), SimConsole(domain, kind, power_off)]
        return self._all[-1]

    def held(self) -> list[SimConsole]:
        return [each for each in self._all if each.is_open]

    def look(self, *, is_daemon_up: bool) -> None:
        for each in self.held():
            each.look(is_daemon_up=is_daemon_up)


def _shell(name: bytes, say: Callable[[bytes], None], power_off: Callable[[], None]) -> Program:
    while True:
        line = bytearray()
        while (key := (yield 1)) not in b"\r\n\x03":
            if key in b"\b\x7f":
                say(b"\b \b" * bool(line))
                del line[-1:]
            elif key >= b" " and len(line) < _MAX_LINE_BYTES:
                say(key)
                line += key
        say(b"\r\n")
        match [] if key == b"\x03" else bytes(line).split():
            case [b"echo", *words]:
                say(b" ".join(words) + b"\r\n")
            case [b"hostname"]:
                say(name + b"\r\n")
            case [b"poweroff"]:
                say(b"Power down\r\n")
                power_off()
                return
            case [_, *_]:
                say(_HELP)
        say(name + b":~# ")


def _vnc_server(name: bytes, say: Callable[[bytes], None]) -> Program:
    """RFC 6143, with no authentication. Like QEMU, it hangs up on what it cannot read."""
    say(b"RFB 003.008\n")
    match (yield 12):
        case b"RFB 003.003\n":
            say(struct.pack(">I", 1))
        case b"RFB 003.007\n" | b"RFB 003.008\n" as version:
            say(b"\x01\x01")
            if (yield 1) != b"\x01":
                return
            say(bytes(4) if version.endswith(b"8\n") else b"")
        case _:
            return
    yield 1
    pixel_bytes = 4
    true_colour = struct.pack(">4B3H3B3x", 32, 24, 0, 1, 255, 255, 255, 16, 8, 0)
    say(struct.pack(">HH16sI", _WIDTH, _HEIGHT, true_colour, len(name)) + name)
    while True:
        match (yield 1)[0]:
            case 0:  # SetPixelFormat
                if (pixel_bytes := (yield 19)[3] // 8) not in (1, 2, 4):
                    return
            case 2:  # SetEncodings
                yield 4 * int.from_bytes((yield 3)[1:])
            case 3:  # FramebufferUpdateRequest. An incremental one waits for a change.
                if not (yield 9)[0]:
                    say(_chequers(pixel_bytes))
            case 4:  # KeyEvent
                yield 7
            case 5:  # PointerEvent
                yield 5
            case 6 if (length := int.from_bytes((yield 7)[3:])) <= 2**20:  # ClientCutText
                yield length
            case _:
                return


def _chequers(pixel_bytes: int) -> bytes:
    """Black and white have the same bits in every pixel format."""
    black, white = (byte * pixel_bytes * _SQUARE for byte in (b"\x00", b"\xff"))
    even, odd = (pair * (_WIDTH // _SQUARE // 2) for pair in (black + white, white + black))
    rows = (odd if y // _SQUARE % 2 else even for y in range(_HEIGHT))
    return struct.pack(">BxH4Hi", 0, 1, 0, 0, _WIDTH, _HEIGHT, 0) + b"".join(rows)
