"""`conceptserve serve`."""

from pathlib import Path
from typing import Annotated

import typer


def command(
    models: Annotated[
        Path | None,
        typer.Argument(
            metavar="[BUNDLE_OR_FOLDER]",
            help="A bundle, or a folder of bundles. Default: the built-in demo bundle.",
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
        int | None, typer.Option(metavar="N", help="Processes that share the port. Default: 1.")
    ] = None,
    min_confidence: Annotated[
        float | None, typer.Option(metavar="P", help="Flag labels less probable than this.")
    ] = None,
    memory: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Keep confirmed corrections in this SQLite file."),
    ] = None,
) -> None:
    """Serve models over gRPC, until SIGTERM or Ctrl-C.

    Every setting can also come from the environment: --port is CONCEPTSERVE_SERVE_PORT.
    """
    from conceptserve_runtime import ConceptError
    from conceptserve_server import serve
    from conceptserve_server._settings import read_settings

    try:
        settings = read_settings(
            host=host,
            port=port,
            metrics_port=metrics_port,
            device=device,
            workers=workers,
            min_confidence=min_confidence,
            memory=memory,
        )
    except ConceptError as error:
        raise typer.BadParameter(error.message) from None
    if models is None:
        from conceptserve_cli._demo_bundle import DEMO_BUNDLE

        models = DEMO_BUNDLE
    serve(models, settings)
