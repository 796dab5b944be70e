"""The gateway's certificate and key. uvicorn serves them, but its errors name no file."""

import ssl
from pathlib import Path
from typing import NamedTuple, NoReturn

from moorage.domain.errors import Invalid


class TlsFiles(NamedTuple):
    certificate: Path
    key: Path


def checked_tls_files(certificate: str | None, key: str | None) -> TlsFiles | None:
    """An empty name counts as none, since that is how compose passes a variable that is unset."""
    if not (certificate or key):
        return None
    if not (certificate and key):
        raise Invalid("TLS needs both --tls-cert and --tls-key; they may name the same file")
    files = TlsFiles(Path(certificate), Path(key))
    _require_readable(files.certificate, "--tls-cert")
    _require_readable(files.key, "--tls-key")
    _require_pair(files)
    return files


def _require_readable(path: Path, flag: str) -> None:
    try:
        path.open("rb").close()
    except OSError as error:
        raise Invalid(f"cannot read {flag} {path}: {error.strerror}") from error


def _require_pair(files: TlsFiles) -> None:
    def refuse_passphrase() -> NoReturn:  # OpenSSL would prompt for it.
        raise Invalid(f"--tls-key {files.key} has a passphrase; remove it with `openssl pkey`")

    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    try:
        context.load_verify_locations(files.certificate)
    except ssl.SSLError as error:
        raise Invalid(f"--tls-cert {files.certificate} holds no certificate in PEM") from error
    try:
        context.load_cert_chain(files.certificate, files.key, refuse_passphrase)
    except ssl.SSLError as error:
        match error.reason:
            case "KEY_VALUES_MISMATCH" | "NO_CERTIFICATE_ASSIGNED":
                cause = f"is not the key of the first certificate in {files.certificate}"
            case None | "PEM_LIB":
                cause = "holds no private key in PEM"
            case reason:
                cause = f"cannot be used with {files.certificate}: OpenSSL says {reason}"
        raise Invalid(f"--tls-key {files.key} {cause}") from error
