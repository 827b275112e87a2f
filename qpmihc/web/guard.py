"""The gate that every request passes: who may ask, how much may be sent, and how many may wait."""

import ipaddress
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from urllib.parse import urlsplit

import anyio
from starlette.datastructures import Headers, MutableHeaders
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from qpmihc.web.limits import Limits

_RESPONSE_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'self'; img-src 'self' data:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
    ),
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}
_PROXY_HEADERS = (
    "forwarded",
    "x-forwarded-for",
    "x-forwarded-host",
    "x-forwarded-proto",
    "x-real-ip",
)
_UPLOAD_PATHS = ("/api/detect", "/api/picture")


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


class Guard:
    """Without a token, only programs and pages of this computer are served. With one, the API asks for it."""

    def __init__(self, app: ASGIApp, token: str | None, limits: Limits) -> None:
        self.app, self.token, self.limits = app, token, limits
        self.waiting = 0

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self.app(scope, receive, send)
        request = Request(scope, receive)
        is_api = scope["path"].startswith("/api/")
        send = _adding_headers(
            send, {"Cache-Control": "no-store" if is_api else "no-cache", **_RESPONSE_HEADERS}
        )
        try:
            if self.token is None:
                _require_this_computer(request.headers)
            if is_api:
                _require_own_page(request.headers)
                self._require_token(request.headers)
            if not (is_api and request.method == "POST"):
                return await self.app(scope, receive, send)
            with self._place_in_line():
                await self.app(scope, _replaying(await self._read_body(request), receive), send)
        except HTTPException as refusal:
            await JSONResponse({"detail": refusal.detail}, refusal.status_code, refusal.headers)(
                scope, receive, send
            )
        except ClientDisconnect:
            pass

    def _require_token(self, headers: Headers) -> None:
        scheme, _, given = headers.get("authorization", "").partition(" ")
        if self.token and not (
            scheme.lower() == "bearer"
            and secrets.compare_digest(given.encode(), self.token.encode())
        ):
            message = "This server needs its access token. Ask the person who started it."
            raise HTTPException(401, message, {"WWW-Authenticate": "Bearer"})

    @contextmanager
    def _place_in_line(self) -> Iterator[None]:
        if self.waiting >= self.limits.waiting_requests:
            message = f"The server is busy with {self.waiting} requests, which is its limit. Try again in a moment."
            raise HTTPException(503, message, {"Retry-After": "1"})
        self.waiting += 1
        try:
            yield
        finally:
            self.waiting -= 1

    async def _read_body(self, request: Request) -> bytes:
        limit = (
            self.limits.upload_bytes
            if request.scope["path"] in _UPLOAD_PATHS
            else self.limits.json_bytes
        )
        too_large = HTTPException(
            413, f"This is larger than the limit of {limit / 1e6:g} MB. Send a smaller one."
        )
        if int(request.headers.get("content-length", 0)) > limit:
            raise too_large
        parts, size = [], 0
        with anyio.move_on_after(self.limits.upload_seconds):
            async for part in request.stream():
                if (size := size + len(part)) > limit:
                    raise too_large
                parts.append(part)
            return b"".join(parts)
        raise HTTPException(
            408, f"The upload took more than {self.limits.upload_seconds:g} seconds. Try again."
        )


def _require_this_computer(headers: Headers) -> None:
    """A page elsewhere can point its own name at 127.0.0.1, and a proxy can pass on a whole network's requests."""
    try:
        host = urlsplit("//" + headers.get("host", "")).hostname or ""
    except ValueError:
        host = ""
    if not is_loopback(host) or any(name in headers for name in _PROXY_HEADERS):
        raise HTTPException(
            403,
            "This server answers only as localhost or 127.0.0.1. To reach it by another name or through a proxy, "
            "set QPMIHC_TOKEN before starting it.",
        )


def _require_own_page(headers: Headers) -> None:
    """Browsers say which page asks. Other programs say nothing, and are let through."""
    origin = headers.get("origin")
    foreign_origin = (
        origin is not None and origin.partition("://")[2].lower() != headers.get("host", "").lower()
    )
    if foreign_origin or headers.get("sec-fetch-site", "none") not in ("none", "same-origin"):
        raise HTTPException(
            403,
            "Other web pages may not use this server. A proxy must pass the Host header unchanged.",
        )


def _adding_headers(send: Send, headers: dict[str, str]) -> Send:
    async def send_with_headers(message: Message) -> None:
        if message["type"] == "http.response.start":
            MutableHeaders(scope=message).update(headers)
        await send(message)

    return send_with_headers


def _replaying(body: bytes, receive: Receive) -> Receive:
    unread = [{"type": "http.request", "body": body}]

    async def replay() -> Message:
        return unread.pop() if unread else await receive()

    return replay
