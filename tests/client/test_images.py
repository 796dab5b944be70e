"""What `describe_image`, and so `image add`, makes of the files that people bring."""

import base64
import bz2
import gzip
import hashlib
import io
import lzma
import random
import struct
import tarfile
import tracemalloc
import zlib

import pytest

from moorage.client import Invalid, describe_image, images
from moorage.domain.sizes import MIB
from moorage.fetching.unpacking import zstd
from moorage.messages.operations import ADD_IMAGE
from tests.disks import CLUSTER, gpt_disk, mbr_disk, qcow2_disk
from tests.harness import host, offline, pool, vm

DISK = mbr_disk(2 * MIB)[:-40_000] + random.Random(1).randbytes(40_000)
PACKERS = {
    "gz": gzip.compress,
    "xz": lambda data: lzma.compress(data, preset=0),
    "zst": zstd.compress,
    "bz2": bz2.compress,
}
each_packer = pytest.mark.parametrize("pack", PACKERS.values(), ids=PACKERS)


@pytest.fixture
def describe(tmp_path):
    def read(data, **stated):
        (tmp_path / "os.qcow2").write_bytes(data)
        return describe_image("os", str(tmp_path / "os.qcow2"), **stated)

    return read


def tar_of(name):
    with tarfile.open(fileobj=(file := io.BytesIO()), mode="w") as archive:
        archive.addfile(tarfile.TarInfo(name))
    return file.getvalue()


def marked(at, mark, data=bytes(70_000)):
    return data[:at] + mark + data[at + len(mark) :]


def digest(data, algorithm="sha256"):
    return hashlib.new(algorithm, data).hexdigest()


@pytest.mark.parametrize(
    ("data", "pinned"),
    [(DISK, ("raw", 2)), (gpt_disk() + b"more", ("raw", 2)), (qcow2_disk(), ("qcow2", 10))],
    ids=["mbr", "gpt", "qcow2"],
)
async def test_a_whole_disk_is_recognised_whatever_its_name(describe, data, pinned):
    image = await describe(data)

    assert (image.format, image.size_mib) == pinned
    assert (image.sha256, image.unpacked_sha256) == (digest(data), None)


LOOKALIKES = [
    (b"\xef\xbb\xbf\n<!DOCTYPE html><title>Sign in</title>", "a web page"),
    (b'<?xml version="1.0"?><Error><Code>AccessDenied</Code></Error>', "is text"),
    (b"version https://git-lfs.github.com/spec/v1\noid sha256:", "git lfs pull"),
    (tar_of("appliance.ovf"), "an OVA"),
    (tar_of("disk.raw"), "a tar archive"),
    (gzip.compress(tar_of("disk.raw")), "a tar archive"),
    (b"7z\xbc\xaf\x27\x1c", "7-Zip"),
    (b"d8:announce", "a torrent"),
    (marked(0x438, b"\x53\xef"), "a bare file system"),
    (marked(3, b"NTFS    ".ljust(507, b"c") + b"\x55\xaa"), "a bare file system"),
    (marked(510, b"\x55\xaa"), "neither qcow2 nor"),
    (bytes(MIB), "neither qcow2 nor"),
]


@pytest.mark.parametrize(
    "data", [marked(0x8001, b"CD001"), marked(0x8001, b"CD001", DISK)], ids=len
)
async def test_an_installer_is_a_cd_and_boots_as_no_disk_unless_format_raw_says_so(describe, data):
    planner = offline(host("gpu-1", storage=[pool()]))
    planner.obey(ADD_IMAGE, image := await describe(data))

    with pytest.raises(Invalid, match="--cdrom"):
        planner.create(vm("web", image=image.name))
    assert not (await describe(data, format="raw")).iso


@pytest.mark.parametrize(("data", "kind"), LOOKALIKES, ids=[kind for _, kind in LOOKALIKES])
async def test_what_is_no_disk_is_refused_unless_format_raw_vouches_for_it(describe, data, kind):
    with pytest.raises(Invalid, match=f"{kind}.*--format raw"):
        await describe(data)

    assert (await describe(data, format="raw")).format == "raw"


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"KDMV", "a VMDK image; convert it with `qemu-img convert"),
        (gzip.compress(b"vhdxfile"), "a VHDX image; convert it"),
        (gzip.compress(gzip.compress(DISK)), "still compressed with gzip"),
        (qcow2_disk(), "--format says raw, but .* is qcow2"),
        (b"", "is empty"),
        (gzip.compress(b""), "is empty"),
    ],
    ids=["vmdk", "vhdx.gz", "gz.gz", "qcow2", "empty", "empty.gz"],
)
async def test_another_format_cannot_be_vouched_for(describe, data, cause):
    with pytest.raises(Invalid, match=cause):
        await describe(data, format="raw")


@pytest.mark.parametrize(
    "data",
    [
        DISK[:-512],
        gpt_disk()[:-512],
        *(qcow2_disk()[:length] for length in (40, 200, 4 * CLUSTER, 4 * CLUSTER + 20, -CLUSTER)),
        marked(4 * CLUSTER, struct.pack(">Q", 1 << 62 | 1 << 54 | 6 * CLUSTER - 9), qcow2_disk(1)),
    ],
    ids=len,
)
async def test_an_image_that_is_cut_short_is_refused(describe, data):
    with pytest.raises(Invalid, match=r"cut short.*fetch it again"):
        await describe(data)


@each_packer
async def test_a_compressed_image_is_taken_as_published(describe, pack):
    in_streams = pack(DISK[:1000]) + bytes(4) + pack(DISK[1000:]) + b"# a signature"

    for data in (pack(DISK), in_streams):
        image = await describe(data)

        assert (image.format, image.size_mib) == ("raw", 2)
        assert (image.sha256, image.unpacked_sha256) == (digest(data), digest(DISK))


@each_packer
async def test_a_compressed_image_that_is_cut_short_is_refused(describe, pack):
    with pytest.raises(Invalid, match=r"cannot be unpacked \(it is cut short\)"):
        await describe(pack(DISK)[:-3])


async def test_a_compressed_image_that_is_damaged_is_refused(describe):
    with pytest.raises(Invalid, match="gzip data cannot be unpacked"):
        await describe(marked(20_000, b"rot", gzip.compress(DISK)))


async def test_a_bomb_is_refused_at_the_limit_and_in_little_memory(describe, monkeypatch):
    monkeypatch.setattr(images, "MAX_UNPACKED_MIB", 20)
    small = zstd.compress(DISK + bytes(30 * MIB))

    tracemalloc.start()
    try:
        with pytest.raises(Invalid, match=r"unpacks to more than 20 MiB; .* --size"):
            await describe(small * 100)
        assert tracemalloc.get_traced_memory()[1] < 16 * MIB
    finally:
        tracemalloc.stop()

    assert (await describe(small, size_mib=32)).size_mib == 32


async def test_an_image_may_not_ask_for_gigabytes_to_unpack_in(describe):
    data = PACKERS["xz"](DISK)
    block_header = marked(4, bytes([38]), data[12:20])  # A dictionary of 2 GiB.
    greedy = marked(12, block_header + struct.pack("<I", zlib.crc32(block_header)), data)

    with pytest.raises(Invalid, match="Memory usage limit"):
        await describe(greedy)


SHA512 = digest(DISK, "sha512")


@pytest.mark.parametrize(
    "pasted",
    [
        *(digest(DISK, name) for name in ("md5", "sha1", "sha224", "sha256", "sha384", "sha512")),
        f"\ufeff {SHA512.upper()}\r\n",
        f"{SHA512}  my disk.raw",
        f"{SHA512} *{'0' * 32}.raw",
        f"sha512:{SHA512}",
        f"SHA512 (disk (1).raw) = {SHA512}",
        f"SHA2-512(disk.raw)= {SHA512}",
        f"SHA-512: {SHA512}",
        bytes.fromhex(SHA512).hex(" "),
        f"sha512-{base64.b64encode(bytes.fromhex(SHA512)).decode()}",
        base64.b64encode(hashlib.md5(DISK).digest()).decode(),
        f"BLAKE2b (disk.raw) = {digest(DISK, 'blake2b')}",
        f"sha3-256:{digest(DISK, 'sha3_256')}",
    ],
    ids=lambda pasted: ascii(pasted[:12]),
)
async def test_a_publishers_checksum_is_checked_as_it_is_pasted(describe, pasted):
    assert (await describe(DISK, checksum=pasted)).sha256 == digest(DISK)

    with pytest.raises(Invalid, match="of another build"):
        await describe(mbr_disk(), checksum=pasted)


async def test_a_checksum_may_be_of_the_compressed_file_or_of_its_disk(describe):
    data = zstd.compress(DISK)

    for checksum in (digest(data, "sha512"), SHA512):
        assert (await describe(data, checksum=checksum)).sha256 == digest(data)


@pytest.mark.parametrize(
    ("pasted", "cause"),
    [
        ("", "not a whole"),
        (SHA512[:-1], "not a whole"),
        (SHA512[:-2], "not a whole"),
        (f"sha256:{SHA512}", "not a whole sha256 digest"),
        ("https://images.example/SHA512SUMS", "paste the digest itself"),
        (f"{SHA512}  a.raw\n{SHA512}  b.raw", "several lines"),
    ],
    ids=lambda text: text[-12:],
)
async def test_what_is_no_checksum_is_refused_before_anything_is_read(pasted, cause):
    with pytest.raises(Invalid, match=cause):
        await describe_image("os", "/absent", checksum=pasted)
