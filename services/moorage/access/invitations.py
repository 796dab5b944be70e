"""What a host needs to join a cell: its agent's credentials, and certificates for its libvirt.

A client of libvirt is root on that host. So libvirt has an authority of its own, which signs for
hosts alone: neither a user's credentials nor a NATS node's mean anything to it.
"""

import ipaddress
import re
from pathlib import Path

import msgspec
from msgspec import Struct

from moorage.access.certificates import Authority, new_authority
from moorage.access.folder import AccessFolder, write_private
from moorage.access.roster import Identity
from moorage.domain.errors import Invalid, quoted

FORMAT = 1

_AUTHORITY = "libvirt-authority.pem"
_DNS_NAME = re.compile(r"(?!.*\.\.)[a-z0-9][a-z0-9.-]{0,251}(?<![.-])")


class Invitation(Struct, frozen=True, kw_only=True):
    """deploy/join reads it."""

    format: int = FORMAT
    host: str
    serial: str
    """That of its identity. These bytes are its certificate's serial number."""
    address: str
    credentials: str
    authority: str
    certificate: str
    """With its key."""
    revoked: str


def invite(folder: AccessFolder, host: str, address: str | None) -> Identity:
    """Write the host's invitation. One that it has already keeps its keys."""
    file = folder.invitation_of(host)
    address = None if address is None else _checked(address)
    authority = _authority(folder)
    known = (each for each in folder.roster.identities if (each.role, each.name) == ("agent", host))
    if (identity := next(known, None)) is None:
        earlier, identity = None, folder.add("agent", host)
    else:
        earlier = _read(file)
    address = address or (earlier.address if earlier else host)
    if earlier and earlier.address == address:
        certificate = earlier.certificate
    else:
        certificate = authority.for_peer(host, {host, address}, _serial(identity))
    invitation = Invitation(
        host=host,
        serial=identity.serial,
        address=address,
        credentials=earlier.credentials if earlier else folder.credentials_of(identity),
        authority=authority.certificate,
        certificate=certificate,
        revoked=authority.revocation_list(_revoked_serials(folder)),
    )
    write_private(file, f"{msgspec.json.format(msgspec.json.encode(invitation)).decode()}\n")
    return identity


def revoked_hosts(folder: AccessFolder) -> str | None:
    """The list of them for libvirt, if any host was ever invited and any was revoked."""
    if (serials := _revoked_serials(folder)) and folder.invitations.exists():
        return _authority(folder).revocation_list(serials)
    return None


def _revoked_serials(folder: AccessFolder) -> list[int]:
    return [_serial(each) for each in folder.roster.revoked if each.role == "agent"]


def _serial(identity: Identity) -> int:
    """Every certificate of one identity has it, so revoking the identity ends them all."""
    return int.from_bytes(identity.serial.encode())


def _checked(address: str) -> str:
    name = address.strip().lower().removesuffix(".")
    try:
        number = ipaddress.ip_address(name.removeprefix("[").removesuffix("]"))
    except ValueError:
        if _DNS_NAME.fullmatch(name):
            return name
    else:
        if not (number.is_unspecified or "%" in name):
            return str(number)
    raise Invalid(f"the address is the DNS name or IP address alone, not {quoted(address)}")


def _authority(folder: AccessFolder) -> Authority:
    """It is made for the first invitation, since an older folder has none."""
    path = folder.path / _AUTHORITY
    if not path.exists():
        if folder.invitations.exists():
            raise Invalid(
                f"{path} is missing; put it back from a backup. To start afresh, remove the "
                "invitations folder beside it, and join every host again with --overwrite"
            )
        write_private(path, new_authority(f"Hosts of {folder.roster.cell}"))
    try:
        return Authority(path.read_text())
    except ValueError as error:
        raise Invalid(f"{path} is damaged: {error}") from error


def _read(file: Path) -> Invitation | None:
    try:
        return msgspec.json.decode(file.read_bytes(), type=Invitation)
    except FileNotFoundError:
        return None
    except msgspec.DecodeError as error:
        raise Invalid(f"{file} is damaged; remove it to get a new one") from error
