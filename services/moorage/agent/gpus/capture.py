"""All that one discovery read of a host, as a file from which it can be run again anywhere.

Discovery reads no serial number, GPU's UUID or name of a host or guest, so a capture has none.
"""

import errno
import os
from collections.abc import Callable
from pathlib import Path
from typing import Literal, NoReturn, TypeVar

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from moorage.agent.config import AgentConfig
from moorage.agent.errors import HostError
from moorage.agent.gpus import preview
from moorage.agent.gpus.devices import Gpus
from moorage.agent.gpus.discovery import Discovery
from moorage.agent.gpus.nvidia.nvml import CardFacts, Nvml, VgpuLoad
from moorage.agent.gpus.settings import GpuSettings
from moorage.agent.ports import Sysfs
from moorage.config.files import read_text
from moorage.domain.errors import Invalid
from moorage.domain.ids import CardId

T = TypeVar("T")


class Capture(Struct, frozen=True, kw_only=True):
    moorage_capture: Literal[1]
    settings: GpuSettings
    libvirt_version: str
    files: dict[str, str] = {}
    first_bytes: dict[str, bytes] = {}
    folders: dict[str, list[str]] = {}
    links: dict[str, str] = {}
    errors: dict[str, int] = {}
    """The errno for each path that could not be read, unless it is only absent."""
    nvml: dict[CardId, CardFacts | str | None] = {}
    """Text is the error that it gave."""

    def discover(self, settings: GpuSettings | None = None) -> Discovery:
        return _discover(_Tape(self, None, None), settings or self.settings, self.libvirt_version)


def take_capture(config: AgentConfig, sysfs: Sysfs, nvml: Nvml | None) -> Capture:
    """It blocks, and changes nothing."""
    settings = replace(config.gpus, enable_functions=())  # A site's own script may name the site.
    version = preview.libvirt_version(config)
    capture = Capture(moorage_capture=1, settings=settings, libvirt_version=version)
    # An old libvirt would keep some cards from being read at all.
    _discover(_Tape(capture, sysfs, nvml), settings, "")
    return capture


def read_capture(path: Path) -> Capture:
    try:
        return msgspec.json.decode(read_text(path), type=Capture)
    except msgspec.DecodeError as error:
        raise Invalid(
            f"{path} is not a whole file from `moorage agent capture`: {error}"
        ) from error


def _discover(tape: "_Tape", settings: GpuSettings, libvirt_version: str) -> Discovery:
    gpus = Gpus(tape, settings, nvml=tape)
    gpus.note_libvirt(libvirt_version)
    return gpus.discover()


class _Tape:
    """Both a `Sysfs` and an `Nvml`. It records a host's own, or without them plays the capture."""

    def __init__(self, capture: Capture, sysfs: Sysfs | None, nvml: Nvml | None) -> None:
        self._capture = capture
        self._sysfs = sysfs
        self._nvml = nvml

    def read(self, path: str) -> str:
        return self._answer(self._capture.files, path, lambda sysfs: sysfs.read(path))

    def peek(self, path: str, count: int) -> bytes:
        return self._answer(self._capture.first_bytes, path, lambda sysfs: sysfs.peek(path, count))

    def entries(self, path: str) -> list[str]:
        return self._answer(self._capture.folders, path, lambda sysfs: sysfs.entries(path))

    def resolve(self, path: str) -> str:
        return self._answer(self._capture.links, path, lambda sysfs: sysfs.resolve(path))

    def describe(self, card: CardId) -> CardFacts | None:
        if self._nvml:
            try:
                self._capture.nvml[card] = self._nvml.describe(card)
            except HostError as error:
                self._capture.nvml[card] = str(error)
        if isinstance(facts := self._capture.nvml.get(card), str):
            raise HostError(facts)
        return facts

    def watch(self, card: CardId, is_on: bool) -> frozenset[int]:
        return frozenset()

    def loads(self, card: CardId) -> list[VgpuLoad]:
        return []

    def _refuse(self, *arguments: object, **options: object) -> NoReturn:
        raise HostError("a capture changes nothing")

    write = enable_mig = mix_sizes = create_partition = destroy_partition = _refuse

    def _answer(self, answers: dict[str, T], path: str, ask: Callable[[Sysfs], T]) -> T:
        if self._sysfs:
            try:
                answers[path] = ask(self._sysfs)
            except FileNotFoundError:
                answers.pop(path, None)
            except OSError as error:
                self._capture.errors[path] = error.errno or errno.EIO
        if path not in answers:
            code = self._capture.errors.get(path, errno.ENOENT)
            # A driver's own error comes from the read, and so names no file.
            raise OSError(code, os.strerror(code), path if code == errno.ENOENT else None)
        return answers[path]
