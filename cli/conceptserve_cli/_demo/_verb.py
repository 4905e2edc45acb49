"""`conceptserve demo`."""


def demo_command() -> None:
    """Serve a built-in model, and watch corrections put a wrong answer right."""
    from conceptserve import Client
    from ._bundle import DEMO_BUNDLE
    from ._server import child_server
    from ._walkthrough import walk_through

    with child_server(DEMO_BUNDLE) as address, Client(address) as client:
        print(f"A conceptserve server is answering gRPC on {address}.\n")
        walk_through(client)
    print("\nThe server has stopped. `conceptserve serve` starts it for you to try.")
