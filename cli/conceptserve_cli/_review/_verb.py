"""`conceptserve review`."""

from contextlib import ExitStack, suppress
from pathlib import Path

from typer import BadParameter, echo

from conceptserve_cli._common import Address, Credentials, Model, optional, with_credentials


@with_credentials
def review_command(
    address: Address = None,
    bundle: Path | None = optional("BUNDLE", "Start a server for this bundle too.", "--bundle"),
    model: Model = None,
    host: str = optional("H", "Where the page listens.", default="127.0.0.1"),
    port: int = optional("N", "The page's port; 0 picks one.", default=8051, min=0, max=65535),
    *,
    credentials: Credentials,
) -> None:
    """Serve the review desk, for correcting and confirming answers, until Ctrl-C."""
    if bundle and address:
        raise BadParameter("--bundle starts its own server, so leave out --address.")

    from conceptserve._transport import DEFAULT_ADDRESS
    from conceptserve_cli._demo import child_server
    from ._http import PageServer
    from ._relay import Relay

    with ExitStack() as stack:
        if bundle:
            address = stack.enter_context(child_server(bundle, "auto"))
        secured = {} if bundle else credentials()
        relay = stack.enter_context(Relay(address or DEFAULT_ADDRESS, **secured))
        relay.model = model
        # A wrong address, key or name is better told here than in the browser.
        if model:
            relay.get_model(model)
        else:
            relay.list_models()
        page = stack.enter_context(PageServer(host, port, relay))
        if not page.on_loopback:
            echo("Other machines can reach this page, which has no TLS and no log-in.", err=True)
        echo(f"Review page on {page.url}", err=True)
        with suppress(KeyboardInterrupt):
            page.thread.join()
