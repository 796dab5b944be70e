"""Checks of what a guest is given, for the commands that create or change one."""

import re
from collections.abc import Sequence

from moorage.domain import limits
from moorage.domain.errors import Invalid, is_text, quoted
from moorage.domain.guests.specs import GpuRequest
from moorage.domain.limits import require_at_most, require_positive
from moorage.domain.names import require_name, require_text
from moorage.domain.networks import NicRequest, as_requests

_SSH_KEY = re.compile(r"(?:.+ )?(?:ssh|ecdsa|sk)-\S+ AAAA[A-Za-z0-9+/=]+(?: .*)?")


def check_gpus(gpus: Sequence[GpuRequest]) -> None:
    for gpu in gpus:
        require_text(gpu.profile, "a GPU's profile")
        require_positive(gpu.count, f"the count of GPU {quoted(gpu.profile)}")
    require_at_most(sum(gpu.count for gpu in gpus), limits.MAX_GPUS, "GPUs an instance")


def check_networks(networks: Sequence[str | NicRequest], *, is_for_one: bool) -> None:
    require_at_most(len(networks), limits.MAX_NICS, "NICs an instance")
    asked: list[str] = []
    for nic in as_requests(networks):
        require_name(nic.network, "network")
        asked += filter(None, (nic.mac, nic.address))
    if asked and not is_for_one:
        raise Invalid(f"only one NIC can have {asked[0]}, so ask for it for one instance alone")
    if twice := next((each for each in asked if asked.count(each) > 1), None):
        raise Invalid(f"two NICs ask for {twice}; keep it for one")


def check_cdroms(images: Sequence[str]) -> None:
    require_at_most(len(images), limits.MAX_CDROMS, "CD-ROMs an instance")
    for image in images:
        require_name(image, "a CD-ROM's image")


def check_priority(priority: int) -> None:
    if abs(priority) > (most := limits.MAX_PRIORITY):
        raise Invalid(f"priority must be from -{most:,} to {most:,}")


def check_cloud_init(user_data: str | None, ssh_keys: Sequence[str]) -> None:
    size = len((user_data or "").encode(errors="replace"))
    require_at_most(size, limits.MAX_USER_DATA_BYTES, "bytes of user data")
    require_at_most(len(ssh_keys), limits.MAX_SSH_KEYS, "SSH keys")
    for number, key in enumerate(ssh_keys, 1):
        size = len(key.encode(errors="replace"))
        require_at_most(size, limits.MAX_SSH_KEY_BYTES, f"bytes in SSH key {number}")
        # The text is not quoted back: it may be a private key, given by mistake.
        if not is_text(key) or not _SSH_KEY.fullmatch(key):
            raise Invalid(
                f"SSH key {number} is not an OpenSSH public key; use the .pub file's one line, "
                "without its line break"
            )
