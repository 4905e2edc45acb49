"""`conceptserve serve`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, BadParameter, Context, Option

from conceptserve_cli._common import option


def serve_command(
    context: Context,
    models: Annotated[
        Path | None,
        Argument(
            metavar="[BUNDLE_OR_FOLDER]",
            help="A bundle, or a folder of NAME or NAME/VERSION bundles. Default: the demo.",
        ),
    ] = None,
    host: Annotated[str | None, option("H", "Address to listen on. Default: 127.0.0.1.")] = None,
    port: Annotated[int | None, option("N", "gRPC port; 0 picks one. Default: 50051.")] = None,
    metrics_port: Annotated[
        int | None, option("N", "Port of /metrics; 0 picks one. Default: 9464.")
    ] = None,
    device: Annotated[
        str | None, option("auto|cpu|cuda", "Where the encoder runs. Default: auto.")
    ] = None,
    workers: Annotated[
        str | None, option("N|auto", "Processes that share the port. Default: 1.")
    ] = None,
    min_confidence: Annotated[
        float | None, option("P", "Flag labels less probable than this.")
    ] = None,
    memory: Annotated[
        Path | None, option("FILE", "Keep confirmed corrections in this SQLite file.")
    ] = None,
    tls_cert: Annotated[Path | None, option("FILE", "The server's PEM certificate chain.")] = None,
    tls_key: Annotated[Path | None, option("FILE", "Its PEM private key.")] = None,
    tls_client_ca: Annotated[
        Path | None, option("FILE", "Require client certificates from these authorities.")
    ] = None,
    api_keys_file: Annotated[
        Path | None, option("FILE", "Require API keys: a line NAME KEY each.")
    ] = None,
    allow_unauthenticated: Annotated[
        bool, Option("--allow-unauthenticated", help="Let anyone call, even beyond loopback.")
    ] = False,
    audit_log: Annotated[
        Path | None, option("FILE", "Record every answer before it is sent.")
    ] = None,
    log_format: Annotated[str | None, option("text|json", "Default: text.")] = None,
    config: Annotated[Path | None, option("FILE", "Settings, in TOML.")] = None,
    others: Annotated[
        list[str] | None, option("NAME=VALUE", "Any setting, by name. Repeatable.", "--set")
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
