from pathlib import Path

import pytest
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat

from moorage.config.ssh_keys import read_ssh_keys, require_ssh_key
from moorage.domain.errors import Invalid
from tests.keys import ED25519, RSA, key_line, rsa_key

POINT = (
    ec.derive_private_key(7, ec.SECP256R1())
    .public_key()
    .public_bytes(Encoding.X962, PublicFormat.UncompressedPoint)
)
KEYS = [
    ED25519,
    RSA,
    key_line("ecdsa-sha2-nistp256", b"nistp256", POINT),
    key_line("sk-ssh-ed25519@openssh.com", bytes(range(32)), b"ssh:"),
    key_line("sk-ecdsa-sha2-nistp256@openssh.com", b"nistp256", POINT, b"ssh:"),
]


def read(tmp_path, text):
    (tmp_path / "keys").write_text(text)
    return read_ssh_keys(tmp_path / "keys")


def test_whole_keys_are_taken_with_their_options_and_comments(tmp_path):
    lines = [
        *KEYS,
        f"{ED25519} Zoë's ssh-agent key",
        f'restrict,no-X11-forwarding,command="echo \\"ssh-rsa AAAA\\"" {RSA} backup',
        f'cert-authority,principals="ops,dev" {ED25519}',
    ]

    assert read(tmp_path, "\n".join(lines)) == lines


@pytest.mark.parametrize("key", KEYS, ids=lambda key: key.split()[0])
def test_a_key_that_is_cut_short_anywhere_is_refused(key):
    for length in range(len(key)):
        with pytest.raises(Invalid):
            require_ssh_key(f"{key[:length]} ann@desk", "key")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (f"{RSA[:80]}\n{RSA[80:]}", "line 1: the key is cut short, wrapped"),
        (f"{RSA[:80]} {RSA[80:]}", "cut short, wrapped"),
        (f"{ED25519[:40]}…{ED25519[40:]}", "damaged"),
        (f"{ED25519}ann@desk", "damaged"),
        (f"{ED25519}\nann@desk", "line 2: not an OpenSSH public key"),
        (ED25519.split()[1], "not an OpenSSH public key"),
        (f"ssh-rsa {ED25519.split()[1]}", "damaged"),
        (ED25519.replace("ed25519", "ed2551"), "type is unknown"),
        (f"{ED25519} ann@desk{RSA} bob@desk", "two keys"),
        (f"{ED25519}{RSA}", "two keys"),
        (f"gpu-1.example {ED25519}", "no option that sshd knows"),
        (f"- {ED25519}", "no option that sshd knows"),
        (f"no-pty,no-prt-forwarding {ED25519}", "no option that sshd knows"),
        (f"from=10.0.0.1 {ED25519}", "no option that sshd knows"),
        (key_line("ssh-ed25519-cert-v01@openssh.com", b"nonce"), "certificate lets nobody in"),
        (key_line("ssh-dss", b"p", b"q", b"g", b"y"), "no longer takes DSA"),
        (rsa_key(768), "under 1024 bits"),
        ("-----BEGIN RSA PRIVATE KEY-----\nAAAA", "is a private key"),
        ("PuTTY-User-Key-File-3: ssh-ed25519\nAAAA", "puttygen -L"),
        ("---- BEGIN SSH2 PUBLIC KEY ----\nAAAA", "ssh-keygen -i -f"),
        ("-----BEGIN PUBLIC KEY-----\nAAAA", "ssh-keygen -i -m PKCS8"),
    ],
    ids=lambda value: value[:24],
)
def test_what_would_let_nobody_in_is_refused_with_its_cure(tmp_path, text, cause):
    with pytest.raises(Invalid, match=cause) as refusal:
        read(tmp_path, text)

    assert "AAAAC3" not in refusal.value.message


def test_a_key_in_place_of_its_file_is_noticed():
    with pytest.raises(Invalid, match="takes a file"):
        read_ssh_keys(Path(RSA))
