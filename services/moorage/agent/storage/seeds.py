"""The NoCloud image from which cloud-init learns who a guest is."""

import io
import sys
import uuid
from pathlib import Path

import pycdlib
import yaml
from pycdlib.pycdlibexception import PyCdlibException

from moorage.agent.domains import NO_FACTS, SeedFacts
from moorage.agent.errors import HostError
from moorage.domain.ids import InstanceId
from moorage.messages.reports import CloudInit, DesiredNic

_ROUTE_METRIC_STEP = 100
# cloud-init renews a clone's name and SSH keys, but not this. The journal is filed under it.
_NEW_MACHINE_ID = """#!/bin/sh
cloud-init-per instance machine-id sh -c '
  echo {} >/etc/machine-id
  [ ! -f /var/lib/dbus/machine-id ] || ln -sf /etc/machine-id /var/lib/dbus/machine-id
  systemctl --no-block try-restart systemd-journald || true'
"""


def build_seed(
    id: InstanceId, name: str, cloud_init: CloudInit, facts: SeedFacts = NO_FACTS
) -> bytes:
    meta: dict[str, object] = {"instance-id": facts.id or str(id), "local-hostname": name}
    if cloud_init.ssh_keys:
        meta["public-keys"] = list(cloud_init.ssh_keys)
    contents = {
        "meta-data": yaml.safe_dump(meta, sort_keys=False, width=sys.maxsize),
        # cloud-init passes over a seed that lacks either file.
        "user-data": cloud_init.user_data or "",
    }
    if vendor_data := _vendor_data(cloud_init, facts.id or id if facts.is_clone else None):
        contents["vendor-data"] = vendor_data
    if facts.nics:
        ethernets = {f"eth{n}": _ethernet(n, nic, facts) for n, nic in enumerate(facts.nics)}
        network = {"version": 2, "ethernets": ethernets}
        contents["network-config"] = yaml.safe_dump(network, sort_keys=False)
    iso = pycdlib.PyCdlib()
    # Linux finds the names through Rock Ridge, and Windows through Joliet.
    # With the salt, the cell can check user data that is handed back against its digest.
    iso.new(vol_ident="cidata", joliet=3, rock_ridge="1.09", app_use=cloud_init.salt)
    for file_name, text in contents.items():
        data = text.encode()
        iso.add_fp(
            io.BytesIO(data),
            len(data),
            iso_path=f"/{file_name.replace('-', '').upper()[:8]}.;1",
            rr_name=file_name,
            joliet_path=f"/{file_name}",
        )
    image = io.BytesIO()
    iso.write_fp(image)
    iso.close()
    return image.getvalue()


def _vendor_data(cloud_init: CloudInit, machine_id: str | None) -> str:
    parts = []
    if not (cloud_init.user_data or cloud_init.ssh_keys):
        # Or cloud-init would lock the default user's password, which is then the only way in.
        # The list is nested because cloud-init 22 calls an empty one invalid.
        parts.append("#cloud-config\nusers: [[]]\n")
    if machine_id is None:
        return "".join(parts)
    hook = _NEW_MACHINE_ID.format(uuid.UUID(machine_id).hex)
    archive = [{"type": "text/cloud-config", "content": each} for each in parts]
    archive.append({"type": "text/cloud-boothook", "content": hook})
    return f"#cloud-config-archive\n{yaml.safe_dump(archive)}"


def _ethernet(index: int, nic: DesiredNic, facts: SeedFacts) -> dict[str, object]:
    """Left to itself, cloud-init sets up one NIC. The keys here rename none."""
    # Where several networks offer a default route, the first NIC's wins.
    metric = _ROUTE_METRIC_STEP * (index + 1)
    ethernet: dict[str, object] = {"match": {"macaddress": nic.mac}}
    if subnet := nic.subnet:
        ethernet["addresses"] = [f"{nic.address}/{subnet.prefix}"]
        if subnet.gateway:
            everywhere = "::/0" if ":" in subnet.gateway else "0.0.0.0/0"
            ethernet["routes"] = [{"to": everywhere, "via": subnet.gateway, "metric": metric}]
        if subnet.dns:
            ethernet["nameservers"] = {"addresses": list(subnet.dns)}
    else:
        ethernet |= {"dhcp4": True, "dhcp4-overrides": {"route-metric": metric}}
        if facts.is_clone:  # Its first request goes out under the machine id of its original.
            ethernet["dhcp-identifier"] = "mac"
    if index:  # A further network may have no DHCP, and the boot would wait minutes for it.
        ethernet["optional"] = True
    return ethernet


def read_seed(path: Path) -> CloudInit:
    """What the seed was built from. Those of release 0.1 have no salt."""
    return _read(path)[1]


def read_seed_id(path: Path) -> str:
    return _read(path)[0]


def _read(path: Path) -> tuple[str, CloudInit]:
    iso = pycdlib.PyCdlib()

    def text_of(file_name: str) -> str:
        iso.get_file_from_iso_fp(data := io.BytesIO(), joliet_path=f"/{file_name}")
        return data.getvalue().decode()

    try:
        iso.open_fp(io.BytesIO(path.read_bytes()))
        meta = yaml.safe_load(text_of("meta-data"))
        keys, salt = meta.get("public-keys", ()), iso.pvd.application_use.decode().strip(" \0")
        return meta.get("instance-id"), CloudInit(text_of("user-data") or None, tuple(keys), salt)
    except (PyCdlibException, yaml.YAMLError, ValueError, AttributeError):
        # The parsers' own words would quote the contents.
        raise HostError(f"{path} is damaged") from None
