"""The NoCloud image from which cloud-init learns who a guest is."""

import io
import sys
from pathlib import Path

import pycdlib
import yaml
from pycdlib.pycdlibexception import PyCdlibException

from moorage.agent.ports import HostError
from moorage.domain.ids import InstanceId
from moorage.messages.reports import CloudInit

_ROUTE_METRIC_STEP = 100


def build_seed(
    id: InstanceId, name: str, cloud_init: CloudInit, macs: tuple[str, ...] = ()
) -> bytes:
    meta: dict[str, object] = {"instance-id": str(id), "local-hostname": name}
    if cloud_init.ssh_keys:
        meta["public-keys"] = list(cloud_init.ssh_keys)
    contents = {
        "meta-data": yaml.safe_dump(meta, sort_keys=False, width=sys.maxsize),
        # cloud-init passes over a seed that lacks either file.
        "user-data": cloud_init.user_data or "",
    }
    if not (cloud_init.user_data or cloud_init.ssh_keys):
        # Or cloud-init would lock the default user's password, which is then the only way in.
        # The list is nested because cloud-init 22 calls an empty one invalid.
        contents["vendor-data"] = "#cloud-config\nusers: [[]]\n"
    if macs:
        contents["network-config"] = yaml.safe_dump(_network_config(macs), sort_keys=False)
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


def _network_config(macs: tuple[str, ...]) -> dict[str, object]:
    """Left to itself, cloud-init sets up one NIC. The keys here rename none."""
    ethernets = {
        f"eth{index}": {
            "match": {"macaddress": mac},
            "dhcp4": True,
            # Where several networks offer a default route, the first NIC's wins.
            "dhcp4-overrides": {"route-metric": _ROUTE_METRIC_STEP * (index + 1)},
            # A further network may have no DHCP, and the boot would wait minutes for it.
            **({"optional": True} if index else {}),
        }
        for index, mac in enumerate(macs)
    }
    return {"version": 2, "ethernets": ethernets}


def read_seed(path: Path) -> CloudInit:
    """What the seed was built from. Those of release 0.1 have no salt."""
    iso = pycdlib.PyCdlib()

    def text_of(file_name: str) -> str:
        iso.get_file_from_iso_fp(data := io.BytesIO(), joliet_path=f"/{file_name}")
        return data.getvalue().decode()

    try:
        iso.open_fp(io.BytesIO(path.read_bytes()))
        keys = yaml.safe_load(text_of("meta-data")).get("public-keys", ())
        salt = iso.pvd.application_use.decode().strip(" \0")
        return CloudInit(text_of("user-data") or None, tuple(keys), salt)
    except (PyCdlibException, yaml.YAMLError, ValueError, AttributeError):
        # The parsers' own words would quote the contents.
        raise HostError(f"{path} is damaged") from None
