"""Asking qemu-guest-agent, which the guest controls. Everything here blocks."""

import libvirt

from moorage.agent.errors import NotNow
from moorage.agent.hypervisor import descriptions, handles
from moorage.domain.ids import InstanceId

_ANSWERS_WITHIN_S = 15


def addresses(connection: libvirt.virConnect, id: InstanceId) -> dict[str, list[str]]:
    if (handle := _with_agent(connection, id)) is None:
        return {}
    found: dict[str, list[str]] = {}
    source = libvirt.VIR_DOMAIN_INTERFACE_ADDRESSES_SRC_AGENT
    for each in handle.interfaceAddresses(source).values():
        # A bridge or a VLAN in the guest has the MAC of the NIC under it.
        said = found.setdefault((each["hwaddr"] or "").lower(), [])
        said += (address["addr"] for address in each["addrs"] or ())
    return found


def freeze(connection: libvirt.virConnect, id: InstanceId) -> bool:
    handle = _with_agent(connection, id)
    return handle is not None and handle.fsFreeze() > 0


def thaw(connection: libvirt.virConnect, id: InstanceId) -> None:
    try:
        if handle := _with_agent(connection, id):
            handle.fsThaw()
        elif (handle := handles.find(connection, id)) and handle.isActive():
            raise NotNow("the guest's agent is away")  # Its file systems stay as they are.
    except libvirt.libvirtError as error:
        # An agent that is set to refuse this has refused to freeze too.
        if "has been disabled" not in str(error) and "is not allowed" not in str(error):
            raise NotNow(f"the guest's agent has not thawed it: {error}") from error


def _with_agent(connection: libvirt.virConnect, id: InstanceId) -> libvirt.virDomain | None:
    handle = handles.find(connection, id)
    if handle is None or not descriptions.has_guest_agent(handle.XMLDesc()):
        return None
    # By default libvirt would wait for ever.
    handle.agentSetResponseTimeout(_ANSWERS_WITHIN_S)
    return handle
