"""moorage sim"""

from typing import Annotated

from cyclopts import App, Parameter

from moorage.cli.flags import Repeated, Size, Switch, Timeout, Whole
from moorage.cli.invocation import Call
from moorage.cli.render.output import print_json, print_section, print_table, say
from moorage.cli.session import Session
from moorage.domain.errors import Invalid
from moorage.domain.limits import require_positive
from moorage.domain.sizes import parse_mib
from moorage.simulation import controls

app = App(name="sim")


@app.command
async def inspect(host: str, /, *, timeout: Timeout = None, call: Call) -> None:
    """Show what a simulated machine really holds, whatever the cell believes.

    With --json it prints {"domains": [{"instance", "state"}], "vgpus": [{"card", "profile"}]}. A
    whole card is among the vgpus while a guest runs on it. On a positioned card each has its start,
    and a managed card's are also among partitions.
    """
    async with Session(call, timeout, None).bus() as bus:
        machine = await controls.inspect_host(bus, host)
    if call.json:
        print_json(machine)
        return
    domains = ((domain.instance, domain.state) for domain in machine.domains)
    print_table(("DOMAIN", "STATE"), domains, empty="no domains")
    print_section(("VGPU", "CARD", "START"), ((v.profile, v.card, v.start) for v in machine.vgpus))
    partitions = ((each.profile, each.card, each.start) for each in machine.partitions)
    print_section(("PARTITION FOR", "CARD", "START"), partitions)


@app.command
async def fail_gpu(
    host: str,
    card: str,
    /,
    *,
    vanish: Switch = False,
    refuse: Switch = False,
    hang: Switch = False,
    ecc: Switch = False,
    xid: Whole | None = None,
    heal: Switch = False,
    timeout: Timeout = None,
    call: Call,
) -> None:
    """Make a simulated card answer with errors. Its agent notices within six heartbeats.

    With --json it prints {"host", "card", "fault"}.

    Parameters
    ----------
    card
        Its id, as `moorage host show` has it.
    vanish
        Have it leave the bus instead, and lose its vGPUs.
    refuse
        Have it look well instead, and refuse to make vGPUs. Its agent notices when it tries.
    hang
        Have calls to its driver hang instead, until it is healed.
    ecc
        Give its memory an uncorrectable error instead.
    xid
        Have its driver report this Xid instead. A fatal one, such as 79, lasts until a reboot.
    heal
        Make it well again.
    """
    asked: dict[controls.Mishap | None, bool] = {
        "vanishes": vanish,
        "refuses": refuse,
        "hangs": hang,
        "ecc": ecc,
        "xid": xid is not None,
        None: heal,
    }
    if xid is not None:
        require_positive(xid, "--xid")
    if sum(asked.values()) > 1:
        flags = "--vanish, --refuse, --hang, --ecc, --xid and --heal"
        raise Invalid(f"{flags} contradict each other; keep one")
    fault = max(asked, key=asked.__getitem__) if any(asked.values()) else "errors"
    request = controls.FailGpu(name=host, card=card, fault=fault, xid=xid or 0)
    async with Session(call, timeout, None).bus() as bus:
        done = await controls.fail_gpu(bus, request)
    if call.json:
        print_json(done)
    else:
        news = "has failed" if xid is None else f"has reported Xid {xid}"
        healed = "is well again; only a reboot clears a fatal Xid"
        say(f"card {card} of {host} {healed if heal else news}")


@app.command
async def power_off(host: str, /, *, timeout: Timeout = None, call: Call) -> None:
    """Cut a simulated host's power. Its guests and vGPUs are gone; its disks stay."""
    await _flip(host, "power-off", timeout, call)


@app.command
async def power_on(host: str, /, *, timeout: Timeout = None, call: Call) -> None:
    """Boot a simulated host, and its agent."""
    await _flip(host, "power-on", timeout, call)


@app.command
async def clone(host: str, /, *, timeout: Timeout = None, call: Call) -> None:
    """Boot a second simulated machine, HOST-clone, from a copy of a host's disk."""
    async with Session(call, timeout, None).bus() as bus:
        now = await controls.clone(bus, host)
    if call.json:
        print_json(now)
    else:
        say(f"{now.host} is on, with a copy of {host}'s disk")


@app.command
async def partition(host: str, /, *, timeout: Timeout = None, call: Call) -> None:
    """Cut a simulated host off from NATS. Its guests keep running."""
    await _flip(host, "partition", timeout, call)


@app.command
async def stall(
    host: str,
    /,
    *,
    instance: Annotated[str | None, Parameter(metavar="NAME")] = None,
    busy: Switch = False,
    timeout: Timeout = None,
    call: Call,
) -> None:
    """Have a simulated hypervisor accept changes, and give no result until it is healed.

    Parameters
    ----------
    instance
        Only the changes to this one.
    busy
        Have it not accept them instead, as during a migration.
    """
    await _flip(host, "busy" if busy else "stall", timeout, call, instance)


@app.command
async def pause(
    host: str,
    /,
    *,
    instance: Annotated[str | None, Parameter(metavar="NAME")] = None,
    by_operator: Switch = False,
    timeout: Timeout = None,
    call: Call,
) -> None:
    """Have QEMU pause a simulated host's guests for a full disk, until it is healed.

    Parameters
    ----------
    instance
        Only this one.
    by_operator
        As `virsh suspend` does instead. The agent never resumes such a guest.
    """
    await _flip(host, "suspend" if by_operator else "fill", timeout, call, instance)


@app.command
async def heal(host: str, /, *, timeout: Timeout = None, call: Call) -> None:
    """End a simulated host's partition, stalls and pauses."""
    await _flip(host, "heal", timeout, call)


@app.command
async def refit(
    host: str,
    /,
    *,
    cpus: Whole | None = None,
    memory: Size | None = None,
    gpu: Annotated[Repeated, Parameter(metavar="MODEL")] = (),
    without_gpus: Switch = False,
    without_pool: Annotated[Repeated, Parameter(metavar="NAME")] = (),
    without_network: Annotated[Repeated, Parameter(metavar="NAME")] = (),
    timeout: Timeout = None,
    call: Call,
) -> None:
    """Reboot a simulated host with other hardware. With no flags, it gets its own back.

    Parameters
    ----------
    cpus
        How many it has.
    memory
        How much it has, as in 128GiB.
    gpu
        A card in place of those that it had. Repeat it for each card.
    without_gpus
        Take its cards out.
    without_pool
        Take this pool away. Its volumes are there again when it is back.
    without_network
        Take this network's bridge away.
    """
    if gpu and without_gpus:
        raise Invalid("--gpu and --without-gpus contradict each other; keep one")
    request = controls.Refit(
        name=host,
        cpus=cpus,
        memory_mib=None if memory is None else parse_mib(memory, "--memory"),
        gpus=gpu if gpu or without_gpus else None,
        without_pools=without_pool,
        without_networks=without_network,
    )
    async with Session(call, timeout, None).bus() as bus:
        now = await controls.refit(bus, request)
    if call.json:
        print_json(now)
    else:
        say(f"{host} is refitted, and {'boots' if now.powered else 'still off'}")


@app.command
async def wipe(
    host: str,
    /,
    *,
    volumes: Switch = False,
    domains: Switch = False,
    notes: Switch = False,
    timeout: Timeout = None,
    call: Call,
) -> None:
    """Reboot a simulated host with some of its disks wiped.

    Parameters
    ----------
    volumes
        Empty its local pools.
    domains
        Remove libvirt's definitions.
    notes
        Empty the agent's state directory.
    """
    if not (volumes or domains or notes):
        raise Invalid("say what to wipe: any of --volumes, --domains and --notes")
    request = controls.Wipe(name=host, volumes=volumes, domains=domains, notes=notes)
    async with Session(call, timeout, None).bus() as bus:
        now = await controls.wipe(bus, request)
    if call.json:
        print_json(now)
    else:
        say(f"{host} is wiped, and {'boots' if now.powered else 'still off'}")


async def _flip(
    host: str,
    switch: controls.Switch,
    timeout: Timeout,
    call: Call,
    instance: str | None = None,
) -> None:
    request = controls.Flip(name=host, switch=switch, instance=instance)
    async with Session(call, timeout, None).bus() as bus:
        now = await controls.flip(bus, request)
    if call.json:
        print_json(now)
    else:
        faults = ", and cut off" * now.partitioned + ", and stalled" * now.stalled
        faults += f", and has paused {instance or 'its guests'}" * (switch in ("fill", "suspend"))
        say(f"{host} is {'on' if now.powered else 'off'}{faults}")
