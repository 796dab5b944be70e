"""Reading an image's header safely."""

import struct

from moorage.domain.errors import Invalid
from moorage.domain.sizes import MIB
from moorage.domain.storage.images import DiskFormat

HEADER_BYTES = 512
QCOW2_MAGIC = b"QFI\xfb"

_QCOW2 = struct.Struct(">4sIQIIQI36xQ")
_EXTERNAL_DATA_FILE = 1 << 2
_CONVERT = "convert it with `qemu-img convert -O qcow2`"
# Nothing is added here, since an earlier release may have pinned such a file as a raw disk.
_OTHER_FORMATS = {
    b"KDMV": f"a VMDK image; {_CONVERT}",
    b"# Disk DescriptorFile": f"a VMDK image; {_CONVERT}",
    b"vhdxfile": f"a VHDX image; {_CONVERT}",
    b"conectix": f"a VHD image; {_CONVERT}",
    b"<<< ": f"a VDI image; {_CONVERT}",
    b"QED\0": f"a QED image; {_CONVERT}",
    b"\x1f\x8b": "still compressed with gzip; unpack it",
    b"\xfd7zXZ\0": "still compressed with xz; unpack it",
    b"\x28\xb5\x2f\xfd": "still compressed with zstd; unpack it",
    b"BZh": "still compressed with bzip2; unpack it",
    b"PK\x03\x04": "a zip archive; unpack it, and add the disk in it",
}


def read_header(header: bytes, file_bytes: int, source: str) -> tuple[DiskFormat, int]:
    """The format and the disk size in MiB of an image that starts with `header`.

    An image that refers to another file is refused: QEMU would read that file from the host and
    show it to the guest.
    """
    if not file_bytes:
        raise Invalid(f"{source} is empty")
    for magic, description in _OTHER_FORMATS.items():
        if header.startswith(magic):
            raise Invalid(f"{source} is {description}")
    if not header.startswith(QCOW2_MAGIC):
        return "raw", -(-file_bytes // MIB)
    if len(header) < _QCOW2.size:
        raise Invalid(f"{source} is a qcow2 image that was cut short; fetch it again")
    _, version, backing_at, _, _, disk_bytes, encryption, features = _QCOW2.unpack_from(header)
    for present, fault in (
        (version not in (2, 3), f"has qcow version {version}"),
        (backing_at, "names a backing file"),
        (version == 3 and features & _EXTERNAL_DATA_FILE, "names an external data file"),
        (encryption, "is encrypted"),
    ):
        if present:
            raise Invalid(
                f"{source} {fault}; make a plain image of it with `qemu-img convert -O qcow2`"
            )
    return "qcow2", max(-(-disk_bytes // MIB), 1)
