"""`conceptserve serve`."""

import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from typer import Argument, BadParameter, Context

from conceptserve_cli._common import optional, switch


def serve_command(
    context: Context,
    models: Path | None = Argument(
        None,
        metavar="[BUNDLE_OR_FOLDER]",
        help="A bundle, or a folder of NAME or NAME/VERSION bundles. Default: the demo.",
    ),
    host: str | None = optional("H", "Address to listen on. Default: 127.0.0.1."),
    port: int | None = optional("N", "gRPC port; 0 picks one. Default: 50051."),
    http_port: int | None = optional("N", "Also serve JSON and the review desk; 0 picks a port."),
    metrics_port: int | None = optional("N", "Port of /metrics; 0 picks one. Default: 9464."),
    device: str | None = optional("auto|cpu|cuda", "Where the encoder runs. Default: auto."),
    workers: str | None = optional("N|auto", "Processes that share the port. Default: 1."),
    min_confidence: float | None = optional("P", "Flag labels less probable than this."),
    memory: Path | None = optional("FILE", "Keep confirmed corrections in this SQLite file."),
    cases: str | None = optional("URL", "Store cases here: sqlite:///FILE or postgresql://..."),
    tls_cert: Path | None = optional("FILE", "The server's PEM certificate chain."),
    tls_key: Path | None = optional("FILE", "Its PEM private key."),
    tls_client_ca: Path | None = optional(
        "FILE", "Require client certificates from these authorities."
    ),
    api_keys_file: Path | None = optional("FILE", "Require API keys: a line NAME KEY [ROLE] each."),
    allow_unauthenticated: bool = switch(
        "--allow-unauthenticated", "Let anyone call, even beyond loopback."
    ),
    audit_log: Path | None = optional("FILE", "Record every answer before it is sent."),
    log_format: str | None = optional("text|json", "Default: text."),
    config: Path | None = optional("FILE", "Settings, in TOML."),
    others: list[str] | None = optional("NAME=VALUE", "Any setting, by name. Repeatable.", "--set"),
) -> None:
    """Serve models over gRPC and HTTP, until SIGTERM or Ctrl-C.

    Every setting can also come from the environment: --port is CONCEPTSERVE_SERVE_PORT.
    A flag overrides the environment, which overrides --config.
    """
    with _stop_postponed() as stops:
        from conceptserve_runtime._common import ConceptError
        from conceptserve_server import serve
        from conceptserve_server._process import read_settings
    if stops:
        print("Stopped.", file=sys.stderr)
        return

    flags: dict[str, object] = {}
    for pair in others or ():
        name, sign, value = pair.partition("=")
        if not sign:
            raise BadParameter("--set takes NAME=VALUE.")
        flags[name.strip().replace("-", "_")] = value
    # Each other flag that was given is the setting of the same name.
    for name, given in context.params.items():
        if name not in ("models", "config", "others") and given is not None and given is not False:
            flags[name] = given
    try:
        settings = read_settings(config, **flags)
    except ConceptError as error:
        raise BadParameter(error.message) from None
    if models is None:
        from conceptserve_cli._demo import DEMO_BUNDLE

        models = DEMO_BUNDLE
    serve(models, settings)


@contextmanager
def _stop_postponed() -> Iterator[list[int]]:
    """Notes SIGTERM and Ctrl-C, which would break a native library that is being imported."""
    stops: list[int] = []
    numbers = signal.SIGTERM, signal.SIGINT
    before = {n: signal.signal(n, lambda number, _: stops.append(number)) for n in numbers}
    try:
        yield stops
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
