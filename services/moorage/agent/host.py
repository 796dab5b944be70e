"""The agent on the machine that it runs on."""

import asyncio
import contextlib
import fcntl
from collections.abc import Callable, Iterator
from pathlib import Path

from msgspec.structs import replace

from moorage.agent.agent import Agent
from moorage.agent.config import AgentConfig
from moorage.agent.gpus.devices import Gpus
from moorage.agent.gpus.nvidia.processes import real_nvml
from moorage.agent.gpus.sysfs import RealSysfs
from moorage.agent.gpus.tools import run_tool
from moorage.agent.link.revocations import follow_revocations
from moorage.agent.nameplate import read_nameplate
from moorage.agent.ports import Machine
from moorage.agent.storage import threads
from moorage.agent.storage.files import ensure_folder, is_present, replacing
from moorage.bus.connection import Bus
from moorage.bus.tasks import first_error
from moorage.domain.errors import Conflict, Failed
from moorage.domain.ids import HostName
from moorage.runtime.vitals import Vitals


async def run_on_this_host(
    bus: Bus, config: AgentConfig, ready: Callable[[], None], vitals: Vitals
) -> None:
    """Run until cancelled, and call `ready` once the cell has recorded this host."""
    with _owned(Path(config.state_dir)) as state_dir, real_nvml() as nvml:
        machine = _this_machine(config, state_dir)
        agent = Agent(bus, config, machine, Gpus(machine.sysfs, config.gpus, run_tool, nvml))
        vitals.add(agent.measure)
        vitals.own_obstacle = lambda: agent.obstacle
        async with first_error(), asyncio.TaskGroup() as tasks:
            tasks.create_task(agent.run())
            tasks.create_task(follow_revocations(bus, config.name))
            await agent.ready.wait()
            ready()


def _this_machine(config: AgentConfig, state_dir: Path) -> Machine:
    try:
        from moorage.agent.hypervisor.driver import LibvirtHypervisor
        from moorage.agent.storage.pools import HostStorage
        from moorage.agent.transfers.port import LibvirtTransfers
        from moorage.agent.transfers.snapshots import LibvirtSnapshots
    except ModuleNotFoundError as error:
        raise Failed(
            f"the agent needs {error.name}; install Moorage with its `agent` extra, "
            "which builds against the libvirt-dev package"
        ) from error
    if config.storage is None:
        ensure_folder(Path(config.pools[0].path))
    libvirt = replace(config.libvirt, address=config.address)
    hypervisor = LibvirtHypervisor(libvirt, state_dir, config.networks)
    storage = HostStorage(
        HostName(config.name),
        config.node_pool,
        config.pools,
        state_dir,
        config.plugins,
        image_folders=[Path(folder) for folder in config.image_folders],
    )
    return Machine(
        hypervisor=hypervisor,
        storage=storage,
        transfers=LibvirtTransfers(hypervisor, storage),
        snapshots=LibvirtSnapshots(hypervisor, storage),
        sysfs=RealSysfs(),
        notebook=FileNotebook(state_dir / "notes.json"),
        offload=threads.run,
        nameplate=read_nameplate,
    )


@contextlib.contextmanager
def _owned(state_dir: Path) -> Iterator[Path]:
    """Two agents on one host would undo each other's work."""
    try:
        ensure_folder(state_dir, parents=True)
        lock = (state_dir / "lock").open("a")
    except OSError as error:
        raise Failed(
            f"cannot use {state_dir}: {error.strerror}; run the agent as root, or set state_dir"
        ) from error
    with lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError as error:
            raise Conflict(f"another agent is running on {state_dir}") from error
        yield state_dir


class FileNotebook:
    def __init__(self, path: Path) -> None:
        self._path = path

    async def read(self) -> bytes | None:
        return await threads.run(
            lambda: self._path.read_bytes() if is_present(self._path) else None
        )

    async def write(self, data: bytes) -> None:
        def replace_file() -> None:
            with replacing(self._path) as file:
                file.write(data)

        await threads.run(replace_file)
