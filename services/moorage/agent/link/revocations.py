"""Having this host's libvirt refuse the hosts that the cell has revoked."""

import asyncio
import contextlib
from functools import partial
from pathlib import Path
from typing import cast

import structlog
from cryptography import x509
from cryptography.hazmat.primitives.asymmetric.types import CertificateIssuerPublicKeyTypes

from moorage.agent.errors import HostError
from moorage.agent.storage import threads
from moorage.agent.storage.files import replacing
from moorage.agent.storage.programs import run_tool
from moorage.bus.connection import Absent, Bus
from moorage.domain.errors import MoorageError
from moorage.messages.reports import FetchRevocations, Revocations

_AUTHORITY = Path("/etc/pki/CA/cacert.pem")
_LIST = Path("/etc/pki/CA/cacrl.pem")
_MODULAR_PROXY = Path("/run/libvirt/virtproxyd-admin-sock")
_ASK_EVERY_S = 60
_TIMEOUT_S = 10

log = structlog.get_logger()


async def follow_revocations(bus: Bus, host: str) -> None:
    subject, in_force = bus.subjects.from_host(host, "revocations"), ""
    while True:
        try:
            with contextlib.suppress(Absent):
                offered = await bus.request(subject, FetchRevocations(), Revocations, _TIMEOUT_S)
                if offered.pem not in ("", in_force):
                    await threads.run(partial(enforce, offered.pem.encode()))
                    in_force = offered.pem
        except (MoorageError, HostError, OSError, ValueError) as error:
            log.warning("libvirt may still admit a revoked host", cause=str(error))
        await asyncio.sleep(_ASK_EVERY_S)


def enforce(pem: bytes) -> None:
    offered = x509.load_pem_x509_crl(pem)
    if not _is_by_its_authority(offered):
        return  # The host has its operator's certificates, or none.
    listed = _serials(offered)
    held = _serials(x509.load_pem_x509_crl(_LIST.read_bytes())) if _LIST.exists() else set()
    # A store that has gone back offers an older list, which adds nobody.
    if listed - held:
        with replacing(_LIST) as file:
            file.write(pem)
        if dropped := len(held - listed):
            log.warning("the access folder has gone back; revoke its hosts again", hosts=dropped)
    daemon = "virtproxyd" if _MODULAR_PROXY.exists() else "libvirtd"
    reload = ("virt-admin", "--connect", f"{daemon}:///system", "server-update-tls", daemon)
    run_tool(*reload, limit_s=_ASK_EVERY_S)
    log.info("libvirt refuses the revoked hosts", revoked=len(offered))


def _serials(revoked: x509.CertificateRevocationList) -> set[int]:
    return {each.serial_number for each in revoked}


def _is_by_its_authority(offered: x509.CertificateRevocationList) -> bool:
    if not _AUTHORITY.exists():
        return False
    authority = x509.load_pem_x509_certificate(_AUTHORITY.read_bytes())
    key = cast(CertificateIssuerPublicKeyTypes, authority.public_key())
    return offered.issuer == authority.subject and offered.is_signature_valid(key)
