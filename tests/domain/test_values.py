import struct
import uuid

import pytest

from moorage.domain.errors import Invalid
from moorage.domain.ids import derive_mac, derive_uuid, vgpu_id
from moorage.domain.sizes import MIB, parse_mib, show_mib
from moorage.domain.storage.headers import read_header


@pytest.mark.parametrize(
    "text",
    ["4GiB", "4 gib", "4G", "4Gi", "4\xa0GB", "4096MiB", " 4GB ", "4.0g", "4194304k", f"{2**32}B"],
)
def test_size_is_the_same_however_it_is_written(text):
    assert parse_mib(text, "memory") == 4096


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("4", "give a number and a unit"),
        ("4,5G", "give a number and a unit.*no comma"),
        ("+4G", "nothing to add to"),
        ("0G", "more than zero"),
        ("-1G", "more than zero"),
        ("0.1G", "try 103MiB"),
    ],
)
def test_bad_size_names_the_field_and_the_cure(text, words):
    with pytest.raises(Invalid, match=f"memory.*{words}"):
        parse_mib(text, "memory")


def test_size_is_shown_as_no_more_than_it_is():
    assert [show_mib(mib) for mib in (1023, 1024, 2047, 3 << 19)] == [
        "1023 MiB",
        "1 GiB",
        "1.9 GiB",
        "1.5 TiB",
    ]


def test_vgpu_ids_never_change_between_releases():
    assert vgpu_id("instance", 1, 0) == "52e252e4-26cc-42f7-8986-5aac9b257bb0"


def test_derived_ids_are_uuids_and_macs_that_libvirt_takes():
    for number in range(200):
        assert uuid.UUID(derive_uuid("seed", str(number))).version == 4
        first = int(derive_mac("seed", str(number))[:2], 16)
        assert (first & 0b11, first < 0xFE) == (0b10, True)


def qcow2(version=3, backing_at=0, encryption=0, features=0):
    fields = (b"QFI\xfb", version, backing_at, 0, 16, 5 * MIB + 1, encryption, features)
    return struct.pack(">4sIQIIQI36xQ", *fields).ljust(512, b"\0")


def test_header_gives_the_format_and_the_size_that_the_guest_sees():
    assert read_header(qcow2(), 512, "a") == ("qcow2", 6)
    assert read_header(bytes(512), 2 * MIB, "a") == ("raw", 2)


@pytest.mark.parametrize(
    ("header", "words"),
    [
        (qcow2(backing_at=200), "names a backing file"),
        (qcow2(features=0b100), "names an external data file"),
        (qcow2(encryption=2), "is encrypted"),
        (qcow2(version=1), "has qcow version 1"),
        (qcow2()[:40], "cut short"),
        (b"\xfd7zXZ\0", "compressed with xz"),
        (b"", "is empty"),
    ],
)
def test_image_that_is_not_plain_and_whole_is_refused(header, words):
    with pytest.raises(Invalid, match=words):
        read_header(header, len(header), "disk.img")
