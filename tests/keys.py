"""Whole SSH public keys, whose private halves nobody has."""

import base64
import struct


def key_line(kind, *fields):
    body = b"".join(struct.pack(">I", len(each)) + each for each in (kind.encode(), *fields))
    return f"{kind} {base64.b64encode(body).decode()}"


def rsa_key(bits):
    return key_line("ssh-rsa", b"\1\0\1", b"\0" + b"\xc5" * (bits // 8))


ED25519 = key_line("ssh-ed25519", bytes(range(32)))
RSA = rsa_key(3072)
