"""`qpmihc serve`."""

from typing import Annotated

from typer import Option

from qpmihc.cli.options import Device


def command(
    host: Annotated[
        str,
        Option(
            metavar="ADDRESS",
            help="The address to listen on. Any but this computer's own needs a token.",
        ),
    ] = "127.0.0.1",
    port: Annotated[
        int,
        Option(metavar="N", min=0, max=65535, help="The port to listen on. 0 takes a free one."),
    ] = 8000,
    model: Annotated[
        list[str] | None,
        Option(metavar="DIR", help="Offer this model folder beside the bundled ones. Repeatable."),
    ] = None,
    device: Device = "auto",
) -> None:
    """Count cells in microscope snapshots, in a web browser."""
    from qpmihc.web.server import serve

    serve(host, port, model or [], device)
