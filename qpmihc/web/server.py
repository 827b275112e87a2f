"""Starting the app: the address, the token, and a first analysis so that no user waits for a network to load."""

import os
import re
import secrets
import socket

import uvicorn

from qpmihc.core.errors import InputError
from qpmihc.core.progress import say
from qpmihc.web.app import create_app
from qpmihc.web.catalog import Catalog
from qpmihc.web.guard import is_loopback

_SHORTEST_TOKEN = 16


def serve(host: str, port: int, own_models: list[str], device: str) -> None:
    # By default torch's threads spin while they wait, which doubles the time when other work shares the cores.
    os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
    chosen = os.environ.get("QPMIHC_TOKEN")
    token = token_for(host, chosen)
    catalog = Catalog(own_models, device)
    with _listen(host, port) as listener:
        catalog.warm_up()
        # A token that the user chose stays out of the logs. Browsers never send what follows the #.
        say(
            f"Open {_address(host, listener.getsockname()[1])}"
            + (f"#token={token}" if token != chosen else "")
        )
        if not is_loopback(host):
            say(
                "Snapshots and the token cross the network unencrypted: put the app behind TLS, as the manual shows."
            )
        say(f"Models: {', '.join(catalog.models)}. Press Ctrl+C to stop.")
        config = uvicorn.Config(
            create_app(catalog, token), log_level="warning", access_log=False, ws="none"
        )
        uvicorn.Server(config).run([listener])


def token_for(host: str, chosen: str | None) -> str | None:
    """The user's own token, or else a new one unless only this computer can connect."""
    if chosen is None:
        return None if is_loopback(host) else secrets.token_urlsafe(24)
    if not re.fullmatch(rf"[!-~]{{{_SHORTEST_TOKEN},}}", chosen):
        raise InputError(
            f"QPMIHC_TOKEN must have at least {_SHORTEST_TOKEN} ASCII characters, and no spaces."
        )
    return chosen


def _listen(host: str, port: int) -> socket.socket:
    try:
        return socket.create_server(
            (host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET
        )
    except OSError as error:
        raise InputError(
            f"Cannot listen on {host}, port {port}: {error.strerror}. Give another --port or --host."
        ) from None


def _address(host: str, port: int) -> str:
    name = socket.gethostname() if host in ("", "0.0.0.0", "::") else host
    return f"http://[{name}]:{port}/" if ":" in name else f"http://{name}:{port}/"
