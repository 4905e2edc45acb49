"""`conceptserve serve`."""

from pathlib import Path
from typing import Annotated

import typer


def _file(text: str) -> object:
    return typer.Option(metavar="FILE", help=text)


def serve_command(
    models: Annotated[
        Path | None,
        typer.Argument(
            metavar="[BUNDLE_OR_FOLDER]",
            help="A bundle, or a folder of NAME or NAME/VERSION bundles. Default: the demo.",
        ),
    ] = None,
    host: Annotated[
        str | None, typer.Option(metavar="H", help="Address to listen on. Default: 127.0.0.1.")
    ] = None,
    port: Annotated[
        int | None, typer.Option(metavar="N", help="gRPC port; 0 picks one. Default: 50051.")
    ] = None,
    metrics_port: Annotated[
        int | None, typer.Option(metavar="N", help="Port of /metrics; 0 picks one. Default: 9464.")
    ] = None,
    device: Annotated[
        str | None,
        typer.Option(metavar="auto|cpu|cuda", help="Where the encoder runs. Default: auto."),
    ] = None,
    workers: Annotated[
        str | None,
        typer.Option(metavar="N|auto", help="Processes that share the port. Default: 1."),
    ] = None,
    min_confidence: Annotated[
        float | None, typer.Option(metavar="P", help="Flag labels less probable than this.")
    ] = None,
    memory: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Keep confirmed corrections in this SQLite file."),
    ] = None,
    tls_cert: Annotated[Path | None, _file("The server's PEM certificate chain.")] = None,
    tls_key: Annotated[Path | None, _file("Its PEM private key.")] = None,
    tls_client_ca: Annotated[
        Path | None, _file("Require client certificates from these authorities.")
    ] = None,
    api_keys_file: Annotated[Path | None, _file("Require API keys: a line NAME KEY each.")] = None,
    allow_unauthenticated: Annotated[
        bool,
        typer.Option("--allow-unauthenticated", help="Let anyone call, even beyond loopback."),
    ] = False,
    audit_log: Annotated[Path | None, _file("Record every answer before it is sent.")] = None,
    log_format: Annotated[
        str | None, typer.Option(metavar="text|json", help="Default: text.")
    ] = None,
    config: Annotated[Path | None, _file("Settings, in TOML.")] = None,
    others: Annotated[
        list[str] | None,
        typer.Option("--set", metavar="NAME=VALUE", help="Any setting, by name. Repeatable."),
    ] = None,
) -> None:
    """Serve models over gRPC, until SIGTERM or Ctrl-C.

    Every setting can also come from the environment: --port is CONCEPTSERVE_SERVE_PORT.
    A flag overrides the environment, which overrides --config.
    """
    from conceptserve_runtime._common import ConceptError
    from conceptserve_server import serve
    from conceptserve_server._process import read_settings

    flags: dict[str, object] = {}
    for pair in others or ():
        name, sign, value = pair.partition("=")
        if not sign:
            raise typer.BadParameter("--set takes NAME=VALUE.")
        flags[name.strip().replace("-", "_")] = value
    named = {
        "host": host,
        "port": port,
        "metrics_port": metrics_port,
        "device": device,
        "workers": workers,
        "min_confidence": min_confidence,
        "memory": memory,
        "tls_cert": tls_cert,
        "tls_key": tls_key,
        "tls_client_ca": tls_client_ca,
        "api_keys_file": api_keys_file,
        "allow_unauthenticated": allow_unauthenticated or None,
        "audit_log": audit_log,
        "log_format": log_format,
    }
    flags |= {name: value for name, value in named.items() if value is not None}
    try:
        settings = read_settings(config, **flags)
    except ConceptError as error:
        raise typer.BadParameter(error.message) from None
    if models is None:
        from conceptserve_cli._demo import DEMO_BUNDLE

        models = DEMO_BUNDLE
    serve(models, settings)
