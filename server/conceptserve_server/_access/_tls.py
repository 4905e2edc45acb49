"""The server's certificates, which can change while it runs."""

import ssl
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

from ._key_files import WatchedFiles, require_narrow_text, unmarked


class Certificates(NamedTuple):
    """The content of the PEM files. With `client_ca`, callers need a certificate too."""

    cert: bytes
    key: bytes
    client_ca: bytes | None
    #: The same, as the HTTP server takes them.
    context: ssl.SSLContext


def read_certificates(cert: Path, key: Path, client_ca: Path | None) -> WatchedFiles[Certificates]:
    """Reads the files, and checks that they belong together."""
    paths = [cert, key, *filter(None, [client_ca])]
    return WatchedFiles(partial(_checked, paths), *paths)


def _checked(
    paths: Sequence[Path], cert: bytes, key: bytes, client_ca: bytes | None = None
) -> Certificates:
    for path, content in zip(paths, (cert, key, client_ca or b""), strict=False):
        if b"-----BEGIN" not in content:
            require_narrow_text(content, str(path))
    # gRPC would take a certificate whose key is yet to be copied, and fail every handshake.
    check = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    try:
        check.load_cert_chain(paths[0], paths[1], password="")
        if client_ca is not None:
            check.load_verify_locations(paths[2])
            check.verify_mode = ssl.CERT_REQUIRED
    except ssl.SSLError as error:
        raise ValueError(
            f"they are not PEM certificates with a matching, unencrypted key ({error.reason})"
        ) from None
    # That check read the files for itself.
    if [path.read_bytes() for path in paths[:2]] != [cert, key]:
        raise ValueError("they are being written")
    # OpenSSL passes over a byte-order mark, and gRPC does not.
    return Certificates(unmarked(cert), unmarked(key), client_ca and unmarked(client_ca), check)
