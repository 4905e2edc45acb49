"""`conceptserve demo`."""


def command() -> None:
    """Serve a built-in model, and watch corrections put a wrong answer right."""
    from conceptserve import Client
    from conceptserve_cli._demo_bundle import DEMO_BUNDLE
    from conceptserve_cli._demo_server import child_server
    from conceptserve_cli._demo_walkthrough import walk_through

    with child_server(DEMO_BUNDLE) as address, Client(address) as client:
        print(f"A conceptserve server is answering gRPC on {address}.\n")
        walk_through(client)
    print("\nThe server has stopped. `conceptserve serve` starts it for you to try.")
