"""Middleware that checks the Host header or the token, and the body size, before a request is read."""

import hmac
import ipaddress
from urllib.parse import urlsplit

from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from lacunary.server.schema import BODY_BYTES

_TOO_LARGE = f"A body is at most {BODY_BYTES:,} bytes. Send fewer ids at a time."


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


class AccessGuard:
    """Without a token, only loopback host names are accepted, which prevents DNS rebinding by a web page.

    With a token, every request needs it, except that for the static page, which then asks for it.
    """

    def __init__(self, app: ASGIApp, token: str | None) -> None:
        self.app = app
        self.token = token

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        rejection = self._check_request(scope) if scope["type"] == "http" else None
        if rejection is not None:
            return await rejection(scope, receive, send)
        size = 0

        async def receive_limited() -> Message:
            nonlocal size
            message = await receive()
            size += len(message.get("body", b""))
            if size > BODY_BYTES:
                raise HTTPException(413, _TOO_LARGE)
            return message

        await self.app(scope, receive_limited, send)

    def _check_request(self, scope: Scope) -> JSONResponse | None:
        headers = Headers(scope=scope)
        if self.token is None:
            if not is_loopback(_parse_host_name(headers.get("host", ""))):
                return JSONResponse(
                    {"detail": "This server answers only as localhost. To serve others, set LACUNARY_TOKEN."}, 400
                )
        elif scope["path"].removeprefix(scope.get("root_path", "")) != "/":
            scheme, _, credentials = headers.get("authorization", "").partition(" ")
            if scheme.lower() != "bearer" or not hmac.compare_digest(
                credentials.strip().encode("latin-1"), self.token.encode()
            ):
                return JSONResponse(
                    {"detail": "Send the header `Authorization: Bearer TOKEN`."}, 401, {"WWW-Authenticate": "Bearer"}
                )
        length = headers.get("content-length", "0")
        if not length.isdecimal() or len(length) > 12 or int(length) > BODY_BYTES:
            return JSONResponse({"detail": _TOO_LARGE}, 413)
        return None


def _parse_host_name(header: str) -> str:
    try:
        return "" if "@" in header else urlsplit(f"//{header}").hostname or ""
    except ValueError:
        return ""
