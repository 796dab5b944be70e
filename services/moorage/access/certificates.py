"""A cell's own certificate authority."""

import ipaddress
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
        return self._issue(name, x509.RFC822Name(login), [ExtendedKeyUsageOID.CLIENT_AUTH])

    def for_node(self, name: str, host: str) -> str:
        """A node is a client too, of the cluster's other nodes."""
        known_as: x509.GeneralName
        try:
            known_as = x509.IPAddress(ipaddress.ip_address(host))
        except ValueError:
            known_as = x509.DNSName(host)
        uses = [ExtendedKeyUsageOID.SERVER_AUTH, ExtendedKeyUsageOID.CLIENT_AUTH]
        return self._issue(name, known_as, uses)

    def _issue(
        self, name: str, known_as: x509.GeneralName, uses: list[x509.ObjectIdentifier]
    ) -> str:
        key = ec.generate_private_key(ec.SECP256R1())
        draft = (
            _draft(_named(name), key, self._certificate.subject, self._key, is_authority=False)
            .add_extension(x509.SubjectAlternativeName([known_as]), critical=False)
            .add_extension(x509.ExtendedKeyUsage(uses), critical=False)
        )
        return _pem(key, draft.sign(self._key, hashes.SHA256()))


def new_authority(cell: str) -> str:
    key, name = ec.generate_private_key(ec.SECP256R1()), _named(f"Moorage {cell}"[:64])
    return _pem(key, _draft(name, key, name, key, is_authority=True).sign(key, hashes.SHA256()))


def _draft(
    subject: x509.Name, key: _Key, issuer: x509.Name, issuer_key: _Key, *, is_authority: bool
) -> x509.CertificateBuilder:
    usage = x509.KeyUsage(
        digital_signature=True,
        key_cert_sign=is_authority,
        crl_sign=False,
        content_commitment=False,
        key_encipherment=False,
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
            x509.random_serial_number(),
            _SINCE_EVER,
            _FOR_EVER,
        )
        .add_extension(x509.BasicConstraints(is_authority, None), critical=True)
        .add_extension(usage, critical=True)
        .add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), critical=False)
        .add_extension(issuer_id, critical=False)
    )


def _named(name: str) -> x509.Name:
    return x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, name)])


def _pem(key: _Key, certificate: x509.Certificate) -> str:
    encoding = serialization.Encoding.PEM
    private = key.private_bytes(
        encoding, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    return (private + certificate.public_bytes(encoding)).decode()
