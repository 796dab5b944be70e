"""Invitations' and credentials' keys, laid out as libvirt wants them."""

import re

_BLOCK = re.compile(r"-----BEGIN .*?-----END [A-Z ]+-----\n", re.DOTALL)


def install_on_host(pki, invitation):
    key, certificate = _BLOCK.findall(invitation["certificate"])
    (pki / "CA").mkdir()
    (pki / "libvirt/private").mkdir(parents=True)
    (pki / "CA/cacert.pem").write_text(invitation["authority"])
    (pki / "CA/cacrl.pem").write_text(invitation["revoked"])
    for side in ("server", "client"):
        (pki / f"libvirt/{side}cert.pem").write_text(certificate)
        (pki / f"libvirt/private/{side}key.pem").write_text(key)


def uri_for(holder, host, invitation, folder):
    """`holder` is any text with a key and then its certificate. With its own authority beside the
    hosts', the client has nothing against it, and only the daemon can refuse."""
    key, certificate, *own_authority = _BLOCK.findall(holder)
    folder.mkdir()
    (folder / "cacert.pem").write_text("".join([invitation["authority"], *own_authority]))
    (folder / "clientcert.pem").write_text(certificate)
    (folder / "clientkey.pem").write_text(key)
    return f"qemu+tls://{host}/system?pkipath={folder}"
