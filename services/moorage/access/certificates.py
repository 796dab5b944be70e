"""A cell's own certificate authorities: one for NATS, and one for its hosts' libvirt."""

import ipaddress
from collections.abc import Collection, Iterable
from datetime import UTC, datetime

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

# Access ends by revocation. Dates would only let a wrong clock take a fleet off its cell.
_SINCE_EVER = datetime(1969, 1, 1, tzinfo=UTC)
_FOR_EVER = datetime(9999, 12, 31, 23, 59, 59, tzinfo=UTC)  # RFC 5280's way to say so.

_Key = ec.EllipticCurvePrivateKey


class Authority:
    def __init__(self, pem: str) -> None:
        """`pem` is its key and its certificate, as `new_authority` gave them."""
        key = serialization.load_pem_private_key(pem.encode(), password=None)
        if not isinstance(key, _Key):
            raise ValueError("the key is of another kind")
        self._key = key
        self._certificate = x509.load_pem_x509_certificate(pem.encode())

    @property
    def certificate(self) -> str:
        return self._certificate.public_bytes(serialization.Encoding.PEM).decode()

    def for_client(self, name: str, login: str) -> str:
        """A key and a certificate, which NATS maps to the user `login`. It can never serve."""
        return self._issue(name, [x509.RFC822Name(login)], [ExtendedKeyUsageOID.CLIENT_AUTH])

    def for_peer(self, name: str, hosts: Iterable[str], serial: int | None = None) -> str:
        """For a NATS node or a libvirtd, each of which is also a client of its like."""
        uses = [ExtendedKeyUsageOID.SERVER_AUTH, ExtendedKeyUsageOID.CLIENT_AUTH]
        return self._issue(name, [_known_as(host) for host in hosts], uses, serial)

    def revocation_list(self, serials: Collection[int]) -> str:
        """Nothing ever leaves the list, so its length is its number."""
        revoked = [x509.RevokedCertificateBuilder(each, _SINCE_EVER).build() for each in serials]
        draft = x509.CertificateRevocationListBuilder(
            self._certificate.subject, _SINCE_EVER, _FOR_EVER, revoked_certificates=revoked
        ).add_extension(x509.CRLNumber(len(serials)), critical=False)
        signed = draft.sign(self._key, hashes.SHA256())
        return signed.public_bytes(serialization.Encoding.PEM).decode()

    def _issue(
        self,
        name: str,
        known_as: list[x509.GeneralName],
        uses: list[x509.ObjectIdentifier],
        serial: int | None = None,
    ) -> str:
        key, issuer = ec.generate_private_key(ec.SECP256R1()), self._certificate.subject
        draft = (
            _draft(_named(name), key, issuer, self._key, is_authority=False)
            .serial_number(serial or x509.random_serial_number())
            .add_extension(x509.SubjectAlternativeName(known_as), critical=False)
            .add_extension(x509.ExtendedKeyUsage(uses), critical=False)
        )
        return _pem(key, draft.sign(self._key, hashes.SHA256()))


def new_authority(title: str) -> str:
    key, name = ec.generate_private_key(ec.SECP256R1()), _named(title[:64])
    draft = _draft(name, key, name, key, is_authority=True)
    return _pem(key, draft.serial_number(x509.random_serial_number()).sign(key, hashes.SHA256()))


def _draft(
    subject: x509.Name, key: _Key, issuer: x509.Name, issuer_key: _Key, *, is_authority: bool
) -> x509.CertificateBuilder:
    usage = x509.KeyUsage(
        digital_signature=True,
        key_cert_sign=is_authority,
        crl_sign=is_authority,
        content_commitment=False,
        # An elliptic key has no use for it, but libvirt checks for it.
        key_encipherment=not is_authority,
        data_encipherment=False,
        key_agreement=False,
        encipher_only=False,
        decipher_only=False,
    )
    issuer_id = x509.AuthorityKeyIdentifier.from_issuer_public_key(issuer_key.public_key())
    return (
        x509.CertificateBuilder(
            issuer,
            subject,
            key.public_key(),
            not_valid_before=_SINCE_EVER,
            not_valid_after=_FOR_EVER,
        )
        .add_extension(x509.BasicConstraints(is_authority, None), critical=True)
        .add_extension(usage, critical=True)
        .add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), critical=False)
        .add_extension(issuer_id, critical=False)
    )


def _known_as(host: str) -> x509.GeneralName:
    try:
        return x509.IPAddress(ipaddress.ip_address(host))
    except ValueError:
        return x509.DNSName(host)


def _named(name: str) -> x509.Name:
    return x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, name)])


def _pem(key: _Key, certificate: x509.Certificate) -> str:
    encoding = serialization.Encoding.PEM
    private = key.private_bytes(
        encoding, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    return (private + certificate.public_bytes(encoding)).decode()
