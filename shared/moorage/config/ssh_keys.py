"""SSH public keys, held to what a guest's sshd will let someone in with.

No refusal quotes a key, since it may be a private one.
"""

import base64
import re
from pathlib import Path

from moorage.config.files import read_text
from moorage.domain.errors import Invalid

_FLAG = (
    r"restrict|cert-authority"
    r"|(?:no-)?(?:pty|user-rc|(?:agent|port|x11)-forwarding|(?:touch|verify)-required)"
)
_SETTING = r"command|environment|expiry-time|from|permitlisten|permitopen|principals|tunnel"
_OPTION = rf'(?:{_FLAG}|(?:{_SETTING})="(?:\\"|[^"])*+")'
_OPTIONS = re.compile(rf"{_OPTION}(?:,{_OPTION})* +", re.IGNORECASE)
_KEY = re.compile(r"((?:ssh|ecdsa|sk)-[\w@.-]{1,64}) +(AAAA\S*)")
_LEAST_RSA_BITS = 1024

_OTHER_FILES = {
    "PRIVATE KEY": "a private key; give --ssh-key the .pub file",
    "PuTTY-User-Key-File": "PuTTY's private key; `puttygen -L FILE` prints the public one",
    "BEGIN SSH2 PUBLIC KEY": "in the format of RFC 4716; convert it with `ssh-keygen -i -f FILE`",
    "BEGIN PUBLIC KEY": "in PEM format; convert it with `ssh-keygen -i -m PKCS8 -f FILE`",
    "BEGIN RSA PUBLIC KEY": "in PEM format; convert it with `ssh-keygen -i -m PEM -f FILE`",
}


def read_ssh_keys(path: Path) -> list[str]:
    """The keys of a .pub or an authorized_keys file."""
    if _KEY.match(str(path)):
        raise Invalid("--ssh-key takes a file, not the key itself; or - for standard input")
    text = read_text(path)
    for mark, kind in _OTHER_FILES.items():
        if mark in text:
            raise Invalid(f"{path} is {kind}")
    keys = []
    for number, line in enumerate(text.split("\n"), 1):
        key = " ".join(line.split())
        if key and not key.startswith("#"):
            require_ssh_key(key, f"{path}, line {number}")
            keys.append(key)
    if not keys:
        raise Invalid(f"{path} holds no SSH key")
    return keys


def require_ssh_key(line: str, where: str) -> None:
    """Check that a line of authorized_keys is one whole key."""
    if fault := _fault_in(line.strip()):
        raise Invalid(f"{where}: {fault}")


def _fault_in(line: str) -> str | None:
    options = _OPTIONS.match(line)
    key = _KEY.search(line, options.end() if options else 0)
    if key is None:
        return (
            "not an OpenSSH public key; each takes one whole line, as in "
            "`ssh-ed25519 AAAA... comment`"
        )
    if key.start() != (options.end() if options else 0):
        return "what stands before the key is no option that sshd knows; remove or correct it"
    if _KEY.search(line, key.start(2)):
        return "there are two keys; give each a line of its own"
    kind, body = key.groups()
    if "-cert-" in kind:
        return (
            "a certificate lets nobody in; give the key's own .pub file, or the authority's key "
            "after `cert-authority`"
        )
    return _fault_in_key(kind, body)


def _fault_in_key(kind: str, body: str) -> str | None:
    # Imported late, since cryptography would slow the start of every command.
    from cryptography.exceptions import UnsupportedAlgorithm
    from cryptography.hazmat.primitives.asymmetric.rsa import RSAPublicKey
    from cryptography.hazmat.primitives.serialization import load_ssh_public_key

    cure = "make another with `ssh-keygen -t ed25519`"
    if kind == "ssh-dss":
        return f"OpenSSH no longer takes DSA keys; {cure}"
    try:
        base64.b64decode(body, validate=True)  # The library skips stray characters; sshd does not.
        key = load_ssh_public_key(f"{kind} {body}".encode())
    except UnsupportedAlgorithm:
        return "the key's type is unknown; copy the line again from its .pub file"
    except (ValueError, NotImplementedError):
        return "the key is cut short, wrapped or damaged; copy the whole line from its .pub file"
    if isinstance(key, RSAPublicKey) and key.key_size < _LEAST_RSA_BITS:
        return f"OpenSSH takes no RSA key under {_LEAST_RSA_BITS} bits; {cure}"
    return None
