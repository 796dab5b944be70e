"""libvirt, as a host of a cell needs it."""

from pathlib import Path

from provisioning import units
from provisioning.files import MARK, file_holds, file_sets, is_marked, settings_in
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
    key, begin, certificate = invitation.certificate.partition("-----BEGIN CERTIFICATE")
    files = {
        _PKI / "CA/cacert.pem": (invitation.authority, 0o644),
        _PKI / "libvirt/servercert.pem": (begin + certificate, 0o644),
        _PKI / "libvirt/clientcert.pem": (begin + certificate, 0o644),
        # Whoever can read the key is root on every host.
        _PKI / "libvirt/private/serverkey.pem": (key, 0o600),
        _PKI / "libvirt/private/clientkey.pem": (key, 0o600),
    }
    changes = [
        change
        for path, (text, mode) in files.items()
        for change in file_holds(path, MARK + text, mode)
    ]
    yield from _revocation_list(invitation)
    yield from changes
    yield from units.unmasked(socket)

    def listen() -> None:
        run("systemctl", "enable", "--quiet", socket)
        # A socket cannot start while its service runs, and the agent would start that at once.
        run("systemctl", "add-wants", "--quiet", service, socket)
        run("systemctl", "restart", service)

    is_listening = units.is_enabled(socket) and units.is_active(socket)
    if changes or not is_listening or units.is_older_than(service, files):
        yield Change(f"restart {daemon}, with TLS on port 16514; guests keep running", listen)


def _revocation_list(invitation: Invitation) -> Plan:
    """The agent keeps it up to date, so under the same authority the one that is there stays."""
    authority, revoked = _PKI / "CA/cacert.pem", _PKI / "CA/cacrl.pem"
    held = authority.read_text(errors="replace") if authority.exists() else ""
    if not (revoked.exists() and held == MARK + invitation.authority):
        text = MARK + invitation.revoked
        yield from file_holds(revoked, text, is_ours=lambda old: is_marked(old) or is_marked(held))


def require_default_tls(config: Path) -> None:
    held = settings_in(config)
    if chosen := [name for name, usual in _TLS_DEFAULTS.items() if held.get(name, usual) != usual]:
        raise Refusal(
            f"{config} sets {' and '.join(chosen)}. Remove that to use the cell's certificates, "
            "or give --keep-tls to go on with your own"
        )
