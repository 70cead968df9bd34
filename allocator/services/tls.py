"""Certificates, loaded with errors that name the file."""

import ssl
from pathlib import Path

from allocator.services.errors import ServiceError


def tls_context(ca: Path | None, certificate: Path | None, key: Path | None) -> ssl.SSLContext:
    """A context that checks the server's certificate and name, against `ca` or else the system's authorities."""
    try:
        context = ssl.create_default_context(cafile=ca)
    except OSError as error:
        raise ServiceError(f"cannot load PEM certificates from {ca}: {error.strerror}") from None
    if certificate:
        try:
            context.load_cert_chain(certificate, key, password="")  # without one, OpenSSL asks on the terminal
        except OSError as error:
            raise ServiceError(
                f"cannot load the PEM certificate {certificate} with an unencrypted key "
                f"from {key or certificate}: {error.strerror}"
            ) from None
    return context
