"""`moorage instance console` as a person runs it: on a terminal, or for a viewer."""

import contextlib
import json
import os
import termios


class Terminal:
    """The person's side. pytest bounds each wait."""

    def __init__(self, process, keyboard):
        self.process = process
        self.shown = ""
        self._keyboard = keyboard

    def type(self, keys):
        os.write(self._keyboard, keys.encode())

    def shows(self, text):
        """Wait for text beyond that of the last call, and return what came before it."""
        try:
            while text not in self.shown:
                self.shown += os.read(self._keyboard, 4096).decode(errors="replace")
        except BaseException as error:
            error.add_note(f"waiting for {text!r}, the terminal showed {self.shown[-4000:]!r}")
            raise
        before, _, self.shown = self.shown.partition(text)
        return before

    def leave(self):
        self.type("\x1d")
        assert self.process.wait() == 0


@contextlib.contextmanager
def serial_console(program, instance):
    """However the command has ended, it must have left the terminal as it found it."""
    keyboard, line = os.openpty()
    try:
        before = termios.tcgetattr(line)
        streams = dict.fromkeys(("stdin", "stdout", "stderr"), line)
        with program.started(f"instance console {instance}", **streams) as process:
            terminal = Terminal(process, keyboard)
            terminal.shows("Ctrl-] leaves.")
            assert termios.tcgetattr(line) != before
            yield terminal
        assert termios.tcgetattr(line) == before
    finally:
        os.close(keyboard)
        os.close(line)


@contextlib.contextmanager
def vnc_port(program, instance):
    """Yields the port, and the process that serves it."""
    with program.started(f"instance console {instance} --vnc --json") as process:
        said = json.loads(process.stdout.readline())
        assert said.get("address") == "127.0.0.1", said
        yield said["port"], process
