"""The server's certificates, which can change while it runs."""

import ssl
from pathlib import Path

import grpc

from conceptserve_server._key_files import Reloaded, require_narrow_text, unmarked


class Certificates:
    """A change applies to new connections; open ones carry on."""

    def __init__(self, cert: Path, key: Path, client_ca: Path | None) -> None:
        self._paths = [cert, key, *filter(None, [client_ca])]
        self.files = Reloaded(self._configuration, *self._paths)
        self._given = self.files.value
        self.credentials = grpc.dynamic_ssl_server_credentials(
            self._given, self._if_changed, require_client_authentication=client_ca is not None
        )

    def _if_changed(self) -> "grpc.ServerCertificateConfiguration":
        latest, given = self.files.value, self._given
        self._given = latest
        return None if latest is given else latest  # type: ignore[return-value]

    def _configuration(
        self, cert: bytes, key: bytes, client_ca: bytes | None = None
    ) -> "grpc.ServerCertificateConfiguration":
        for path, content in zip(self._paths, (cert, key, client_ca or b""), strict=False):
            if b"-----BEGIN" not in content:
                require_narrow_text(content, str(path))
        # gRPC would take a certificate whose key is yet to be copied, and fail every handshake.
        check = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        try:
            check.load_cert_chain(self._paths[0], self._paths[1], password="")
            if client_ca is not None:
                check.load_verify_locations(self._paths[2])
        except ssl.SSLError as error:
            raise ValueError(
                f"they are not PEM certificates with a matching, unencrypted key ({error.reason})"
            ) from None
        # That check read the files for itself.
        if [path.read_bytes() for path in self._paths[:2]] != [cert, key]:
            raise ValueError("they are being written")
        # OpenSSL passes over a byte-order mark, and gRPC does not.
        pair = unmarked(key), unmarked(cert)
        return grpc.ssl_server_certificate_configuration([pair], client_ca and unmarked(client_ca))
