"""libvirt, as a host of a cell needs it."""

import re
from base64 import b64decode
from pathlib import Path

from provisioning import units
from provisioning.files import MARK, file_holds, file_sets, is_marked, never, read, settings_in
from provisioning.invitation import Invitation
from provisioning.plan import Change, Plan, Refusal, run

PACKAGES = (
    "libvirt-daemon-system",
    "qemu-system-x86",
    "qemu-utils",
    "ovmf",
    "swtpm",
    "swtpm-tools",
)

_GUESTS = Path("/etc/default/libvirt-guests")
_PKI = Path("/etc/pki")
_PEM_BODY = re.compile(r"-----BEGIN X509 CRL-----(.*?)-----END", re.DOTALL)
# At any other value the daemon would admit more than the cell's hosts, or none of them.
_TLS_DEFAULTS = {
    "ca_file": "/etc/pki/CA/cacert.pem",
    "crl_file": "/etc/pki/CA/cacrl.pem",
    "cert_file": "/etc/pki/libvirt/servercert.pem",
    "key_file": "/etc/pki/libvirt/private/serverkey.pem",
    "tls_no_verify_certificate": "0",
    "auth_tls": "none",
    "tls_allowed_dn_list": None,
}


def shutdown_of_guests() -> Plan:
    """libvirt-guests must never start one: it may have been evacuated meanwhile."""
    at_once = settings_in(_GUESTS).get("PARALLEL_SHUTDOWN", "1000")
    wanted = {"ON_BOOT": "ignore", "ON_SHUTDOWN": "shutdown", "PARALLEL_SHUTDOWN": at_once}
    yield from file_sets(_GUESTS, wanted)
    yield from units.running("libvirt-guests.service")


def tls(invitation: Invitation) -> Plan:
    """The files go where libvirt looks by default, so none of its settings has to change."""
    daemon = "virtproxyd" if units.is_enabled("virtqemud.socket") else "libvirtd"
    service, socket = f"{daemon}.service", f"{daemon}-tls.socket"
    require_default_tls(Path(f"/etc/libvirt/{daemon}.conf"))
    changes = list(certificates(invitation, _PKI))
    yield from changes
    yield from units.unmasked(socket)

    def listen() -> None:
        run("systemctl", "enable", "--quiet", socket)
        # A socket cannot start while its service runs, and the agent would start that at once.
        run("systemctl", "add-wants", "--quiet", service, socket)
        run("systemctl", "restart", service)

    inputs = (_PKI / "libvirt").glob("**/*.pem")
    if changes or not units.is_up(socket) or units.is_older_than(service, inputs):
        yield Change(f"restart {daemon}, with TLS on port 16514; guests keep running", listen)


def certificates(invitation: Invitation, pki: Path) -> Plan:
    """Under the authority that is there, Moorage's own files are renewed. Another authority
    would cut this host off from those that it moves guests to, so that takes consent."""
    authority, revoked = pki / "CA/cacert.pem", pki / "CA/cacrl.pem"
    is_same_authority = read(authority) == MARK + invitation.authority
    yield from file_holds(authority, MARK + invitation.authority, is_ours=never)
    # The agent keeps the list up to date, so the one that is there may be the newer.
    if not (is_same_authority and (held := read(revoked))):
        yield from file_holds(revoked, invitation.revoked, is_ours=never)
    elif any(invitation.serial.encode() in b64decode(each) for each in _PEM_BODY.findall(held)):
        raise Refusal("this invitation was revoked; `moorage access invite` writes a new one")
    key, begin, rest = invitation.certificate.partition("-----BEGIN CERTIFICATE")
    is_ours = is_marked if is_same_authority else never
    for side in ("server", "client"):
        yield from file_holds(pki / f"libvirt/{side}cert.pem", MARK + begin + rest, 0o644, is_ours)
        # Whoever can read the key is root on every host.
        yield from file_holds(pki / f"libvirt/private/{side}key.pem", MARK + key, 0o600, is_ours)


def require_default_tls(config: Path) -> None:
    held = settings_in(config)
    if chosen := [name for name, usual in _TLS_DEFAULTS.items() if held.get(name, usual) != usual]:
        raise Refusal(
            f"{config} sets {' and '.join(chosen)}. Remove that to use the cell's certificates, "
            "or give --keep-tls to go on with your own"
        )
