"""Printing a guest's serial console."""

import codecs
import re
import sys

from moorage.cli.render.output import print_json

# Escape sequences, and any control character other than a tab or a line feed.
_CONTROLS = re.compile(r"\x1b\[[0-?]*[ -/]*[@-~]|\x1b[ -/]*[0-~]|[\x00-\x08\x0b-\x1f\x7f-\x9f]")


class ConsolePrinter:
    """A pipe gets the guest's own bytes. A terminal gets only text, so no guest can steer it."""

    def __init__(self, *, as_json: bool) -> None:
        self._as_json = as_json
        self._decoder = codecs.getincrementaldecoder("utf-8")(errors="replace")

    def print(self, data: bytes) -> None:
        if self._as_json:
            print_json({"text": self._decoder.decode(data)})
        elif sys.stdout.isatty():
            print(_CONTROLS.sub("", self._decoder.decode(data)), end="", flush=True)
        else:
            sys.stdout.buffer.write(data)
            sys.stdout.buffer.flush()
