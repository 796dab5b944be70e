"""From the words of `instance create` to its request."""

import io
import shlex
from pathlib import Path

import pytest

from moorage.cli.app import app
from moorage.cli.commands.instance.request import build_request
from moorage.cli.placement import ANYWHERE
from moorage.client import Constraint, CreateInstances, GpuRequest, Invalid
from tests.keys import ED25519, RSA

SMALL = "web --vcpus 1 --memory 1G"
KEYS = (f"{ED25519} ann@desk", RSA)


@pytest.fixture(autouse=True)
def _in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def arguments(words):
    return app.parse_args(["instance", "create", *shlex.split(words)])[1].arguments


def request(words):
    given = arguments(words)
    return build_request(given.get("name"), given["flags"], given.get("placement", ANYWHERE))


def test_every_flag_reaches_the_request():
    assert request(
        "web --vcpus 2 --memory '4 gib' --count 3 --min-count 2 --first 0 --gpu T4-4Q:2 "
        "--gpu 'GRID T4-8Q' --gpu-policy distinct-cards --image base --boot-size 20G --disk 1G "
        "--disk 2GB --volume data --storage local --network lan --node-pool gpu --host gpu-1 "
        "--constraint 'meta.rack != b' --anti-affinity web --spread-by meta.rack --label a=b=c "
        "--os windows --firmware uefi --secure-boot --no-tpm --dry-run"
    ) == CreateInstances(
        name="web",
        vcpus=2,
        memory_mib=4096,
        count=3,
        min_count=2,
        first=0,
        gpus=(GpuRequest("T4-4Q", 2), GpuRequest("GRID T4-8Q")),
        gpu_policy="distinct-cards",
        image="base",
        boot_size_mib=20480,
        disks_mib=(1024, 2048),
        volumes=("data",),
        storage="local",
        networks=("lan",),
        node_pool="gpu",
        host="gpu-1",
        constraints=(Constraint("meta.rack", "!=", "b"),),
        anti_affinity="web",
        spread_by="meta.rack",
        labels={"a": "b=c"},
        os="windows",
        firmware="uefi",
        secure_boot=True,
        tpm=False,
        dry_run=True,
    )


def test_flags_override_the_file():
    Path("web.yaml").write_text(
        "name: web\nvcpus: 2\nmemory: 4GiB\ndisks: [1GiB]\ntpm: yes\n"
        "gpus: [{profile: T4-4Q}]\nlabels: {team: 007, tier: back}\n"
    )

    assert request("db --file web.yaml --gpu T4-8Q --label tier=front") == CreateInstances(
        name="db",
        vcpus=2,
        memory_mib=4096,
        disks_mib=(1024,),
        tpm=True,
        gpus=(GpuRequest("T4-8Q"),),
        labels={"team": "007", "tier": "front"},
    )


def test_a_file_may_be_a_request_from_the_wire():
    Path("web.json").write_text('{"name": "web", "vcpus": 1, "memory_mib": 1024}')

    assert request("--file web.json") == request(SMALL)


def test_keys_and_user_data_read_the_same_from_windows():
    Path("keys").write_bytes(f"\ufeff# the team\r\n{KEYS[0]} \r\n\r\n{KEYS[1]}".encode())
    Path("data").write_bytes("\ufeff#cloud-config\r\nhostname: web\r\n".encode())

    built = request(f"{SMALL} --ssh-key keys --user-data data")

    assert built.ssh_keys == KEYS
    assert built.user_data == "#cloud-config\nhostname: web\n"


@pytest.mark.parametrize(
    ("words", "content", "message"),
    [
        ("web --vcpus 1", "", "needs --memory"),
        ("web --vcpus 2.5 --memory 1G", "", "--vcpus must be a whole number"),
        ("web --vcpus 1 --memory 4096", "", "give a number and a unit"),
        (f"{SMALL} --disk -1G", "", "--disk must be more than zero"),
        (f"{SMALL} --gpu T4-4Q:two", "", "the count in --gpu"),
        (f"{SMALL} --label team", "", "takes KEY=VALUE"),
        (f"{SMALL} --label a=1 --label a=2", "", "two values"),
        (f"{SMALL} --timeout soon", "", "as in 90, 30s or 5m"),
        (f"{SMALL} --ssh-key f", "# none yet\n", "holds no SSH key"),
        (f"{SMALL} --ssh-key f", "-----BEGIN OPENSSH PRIVATE KEY-----\n", "is a private key"),
        (f"{SMALL} --ssh-key f", f"# ann\n{KEYS[0]}\nbob\n", "f, line 3"),
        (f"{SMALL} --user-data f", "hostname: web\n", "f would be ignored by the guest"),
        ("--file f", "name: web\nvcpu: 2\n", "line 2: unknown field 'vcpu'; did you mean vcpus"),
        ("--file f", "memory: 1G\nmemory_mib: 1024\n", "both memory and memory_mib"),
    ],
)
def test_bad_input_names_its_cause(words, content, message):
    Path("f").write_text(content)

    with pytest.raises(Invalid, match=message):
        request(words)


@pytest.mark.parametrize(("text", "seconds"), [("90", 90), ("1.5s", 1.5), ("5m", 300)])
def test_a_timeout_is_in_seconds_unless_it_has_a_unit(text, seconds):
    assert arguments(f"web --timeout {text}")["change"].timeout == seconds


def test_a_dash_is_standard_input(monkeypatch):
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(b"#cloud-config\n")))

    assert request(f"{SMALL} --user-data -").user_data == "#cloud-config\n"
