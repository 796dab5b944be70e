"""A real VNC client: gtk-vnc's, which virt-viewer and virt-manager are built on."""

import struct
import subprocess
import zlib

from tests.consoles.terminal import vnc_port

_FIRST_DISPLAYS_PORT = 5900


def capture_screen(cell, instance):
    """The size of a picture taken through `instance console --vnc`, and whether it is blank."""
    picture = cell.folder / f"{instance}.png"
    with vnc_port(cell, instance) as (port, _):
        display = f"127.0.0.1:{port - _FIRST_DISPLAYS_PORT}"
        subprocess.run(["gvnccapture", "--quiet", display, picture], check=True)
    png = picture.read_bytes()
    width, height = struct.unpack_from(">II", png, 16)
    pixels = zlib.decompress(b"".join(data for kind, data in _chunks(png) if kind == b"IDAT"))
    # Rows are stored as differences, after a byte that says how. Only the first pixel of a blank
    # picture differs from its neighbours.
    row_bytes = len(pixels) // height
    rows = {pixels[at + 1 : at + row_bytes] for at in range(0, len(pixels), row_bytes)}
    return (width, height), len(rows) <= 2


def _chunks(png):
    at = 8
    while at < len(png):
        length, kind = struct.unpack_from(">I4s", png, at)
        yield kind, png[at + 8 : at + 8 + length]
        at += length + 12
