import json
import os
import shutil
import signal
from pathlib import Path

import pytest
from msgspec.structs import replace
from structlog.testing import capture_logs

from moorage.agent.errors import HostError
from moorage.domain.sizes import MIB
from tests.agent.storage.rig import (
    MAKE_DIRECTORY,
    created,
    host_storage,
    pool,
    raw_image,
    until,
    volume,
    write_plugin,
)

RECORD = 'cat /proc/$$/environ > "$DHV_PLUGIN_DIR/$1.env"\n'
LEAK = 'mkdir -p "$DHV_VOLUMES_DIR/$DHV_VOLUME_ID"\n'


def with_plugin(root, *, plugin_s=60, **scripts):
    write_plugin(root, **scripts)
    return host_storage(root, pool(root, plugin="mkdir"), plugin_s=plugin_s)


def recorded(root, operation):
    pairs = (root / "plugins" / f"{operation}.env").read_text().rstrip("\0").split("\0")
    return dict(pair.split("=", 1) for pair in pairs)


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except (FileNotFoundError, ProcessLookupError):
        return False


async def test_plugin_gets_nomads_variables_and_no_others(tmp_path):
    storage = with_plugin(tmp_path, create=RECORD + MAKE_DIRECTORY, delete=RECORD)
    parameters = {"label": "$(reboot) `id` 'a' \"b\"; é"}

    data = await created(storage, parameters=parameters)
    await storage.delete(replace(data, parameters={}))

    both = {
        "DHV_VOLUMES_DIR": f"{tmp_path}/local/volumes",
        "DHV_PLUGIN_DIR": f"{tmp_path}/plugins",
        "DHV_NAMESPACE": "default",
        "DHV_VOLUME_NAME": "data",
        "DHV_VOLUME_ID": data.id,
        "DHV_NODE_ID": "gpu-1",
        "DHV_NODE_POOL": "render",
    }
    create = recorded(tmp_path, "create")
    assert json.loads(create.pop("DHV_PARAMETERS")) == parameters
    assert create == both | {
        "DHV_OPERATION": "create",
        "DHV_CAPACITY_MIN_BYTES": str(8 * MIB),
        "DHV_CAPACITY_MAX_BYTES": str(8 * MIB),
    }
    assert recorded(tmp_path, "delete") == both | {
        "DHV_OPERATION": "delete",
        "DHV_PARAMETERS": "null",
        "DHV_CREATED_PATH": data.status.stored.plugin_path,
    }


async def test_directory_gets_a_full_copy_of_the_image(tmp_path):
    storage = with_plugin(tmp_path)

    boot = await created(storage, image=raw_image(tmp_path))

    disk = Path((await storage.open(boot)).path)
    assert disk.is_relative_to(boot.status.stored.plugin_path)
    assert disk.read_bytes() == b"a boot sector".ljust(8 * MIB, b"\0")


@pytest.mark.parametrize(
    ("script", "cause"),
    [
        ("""echo '{"error": "disk full"}'; exit 1""", "mkdir failed to create: disk full"),
        ("printf 'no volume\\ngroup\\033' >&2; exit 5", r"failed to create: no volume group\?"),
        ("exit 3", "exit status 3"),
        ("echo Creating...", "printed 'Creating...'; it must print only"),
        ("""printf '{"path": "\\377"}'""", "it must print only"),
        ("true", "it must print only"),
        ("""echo '{"path": "here", "bytes": 0}'""", "not an absolute path"),
        ("yes", "printed more than 1 MiB"),
        (MAKE_DIRECTORY.replace('"bytes": 0', '"bytes": 1048576'), "provided 1 MiB of the 8 MiB"),
        (MAKE_DIRECTORY.replace("mkdir -p", "rmdir"), "no block device or directory"),
    ],
    ids=range(10),
)
async def test_failed_create_says_why_and_leaks_nothing(tmp_path, script, cause):
    storage, data = with_plugin(tmp_path, create=LEAK + script), volume()

    with pytest.raises(HostError, match=cause):
        await storage.create(data)
    await storage.delete(data)

    assert list((tmp_path / "local" / "volumes").iterdir()) == []
    assert list(tmp_path.rglob("*.json")) == []


async def test_plugin_that_hangs_is_killed_with_its_children(tmp_path):
    script = LEAK + 'sleep 600 & echo $! > "$DHV_PLUGIN_DIR/child"; wait'
    storage, data = with_plugin(tmp_path, create=script, plugin_s=2), volume()

    with pytest.raises(HostError, match="did not finish within 2 s"):
        await storage.create(data)
    await storage.delete(data)

    await until(lambda: not is_running(int((tmp_path / "plugins" / "child").read_text())))
    assert list((tmp_path / "local" / "volumes").iterdir()) == []


async def test_plugin_may_leave_a_daemon_and_be_talkative(tmp_path):
    script = 'sleep 600 & echo $! > "$DHV_PLUGIN_DIR/child"; head -c 3000000 /dev/zero >&2\n'

    await created(with_plugin(tmp_path, create=script + MAKE_DIRECTORY))

    daemon = int((tmp_path / "plugins" / "child").read_text())
    assert is_running(daemon)
    os.kill(daemon, signal.SIGKILL)


async def test_open_lets_the_plugin_bring_its_volume_back_after_a_reboot(tmp_path):
    mount = """
        mkdir -p "$DHV_VOLUMES_DIR/device"
        ln -sfn device "$DHV_VOLUMES_DIR/mounted"
        printf '{"path": "%s"}' "$DHV_VOLUMES_DIR/mounted"
    """
    data = await created(with_plugin(tmp_path, create=mount))
    Path(data.status.stored.plugin_path).unlink()
    shutil.rmtree(tmp_path / "state-gpu-1")

    source = await with_plugin(tmp_path, create=mount).open(data)

    assert Path(source.path).stat().st_size == 8 * MIB


async def test_lost_directory_is_not_replaced_by_an_empty_disk(tmp_path):
    data = await created(storage := with_plugin(tmp_path))
    shutil.rmtree(data.status.stored.plugin_path)

    for _ in range(2):
        with pytest.raises(HostError, match="data is missing"):
            await storage.open(data)


async def test_open_asks_for_the_size_that_the_volume_has(tmp_path):
    data = await created(storage := with_plugin(tmp_path, create=RECORD + MAKE_DIRECTORY))
    await storage.grow(replace(data, size_mib=16), in_use=False)

    await storage.open(replace(data, size_mib=32))

    assert recorded(tmp_path, "create")["DHV_CAPACITY_MIN_BYTES"] == str(16 * MIB)


async def test_delete_is_never_given_a_path_that_has_passed_to_another_volume(tmp_path):
    first_free = """
        mkdir -p "$DHV_VOLUMES_DIR/0"
        printf '{"path": "%s"}' "$DHV_VOLUMES_DIR/0"
    """
    storage = with_plugin(tmp_path, create=first_free)
    await storage.delete(old := await created(storage))
    disk = Path((await storage.open(await created(storage))).path)

    await with_plugin(tmp_path, create="exit 1").delete(old)

    assert disk.exists()


async def test_failed_delete_is_an_error(tmp_path):
    storage = with_plugin(tmp_path, delete="""echo '{"error": "device is busy"}'; exit 1""")

    with pytest.raises(HostError, match="failed to delete: device is busy"):
        await storage.delete(await created(storage))


async def test_only_plugins_that_work_become_attributes_and_serve_pools(tmp_path):
    write_plugin(tmp_path)
    write_plugin(tmp_path, "junk", fingerprint="echo hello")
    write_plugin(tmp_path, "hangs", fingerprint="sleep 600")
    (tmp_path / "plugins" / "README").write_text("not a program")
    pools = [pool(tmp_path, name, plugin=name, size="9TiB") for name in ("mkdir", "junk", "absent")]
    storage = host_storage(tmp_path, *pools, fingerprint_s=2)

    with capture_logs() as logs:
        await storage.probe()
        [usable], attributes = await storage.probe()

    assert attributes == {"plugins.host_volume.mkdir.version": "0.1.0"}
    assert (usable.name, usable.size_mib, usable.outside_mib) == ("mkdir", 9 << 20, 0)
    assert sorted(warning["event"] for warning in logs) == [
        "the plugin hangs cannot be used",
        "the plugin junk cannot be used",
        "the pool absent cannot be used",
        "the pool junk cannot be used",
    ]

    write_plugin(tmp_path, "junk")
    assert [each.name for each in (await storage.probe())[0]] == ["mkdir", "junk"]
