"""The routes."""

import asyncio
import base64
import hashlib
import re
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from importlib.resources import files
from typing import Any

from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import HTMLResponse, JSONResponse

from lacunary import __version__
from lacunary.console import quiet
from lacunary.errors import InputError
from lacunary.links.model import ModelSource, ModelState
from lacunary.runtime.threads import get_core_count
from lacunary.server import handlers, schema
from lacunary.server.batching import Batcher
from lacunary.server.guard import AccessGuard
from lacunary.server.handlers import Response, UnknownIdError
from lacunary.server.reloading import ServedModel

_MAX_SHOWN_ERRORS = 3


def create_app(model: ModelSource, token: str | None = None) -> FastAPI:
    """An ASGI application for a link model.

    Args:
        model: A directory, whose replacements are taken up while the application runs; or a model in memory.
        token: The bearer token that requests must carry. With none, only a loopback name is answered.

    Example:
        >>> app = create_app("model")
    """
    served = ServedModel(model)
    pool = ThreadPoolExecutor(get_core_count(), "lacunary")

    def call_handler(handler: Callable[[ModelState, Any], Any], request: object) -> Any:
        # A note could hold the ids of a request, and none of those is logged.
        with quiet():
            return handler(served.model, request)

    def recommend_batch(requests: Sequence[schema.RecommendRequest]) -> list[Response]:
        return call_handler(handlers.recommend, requests)

    async def run_handler(handler: Callable[[ModelState, Any], Response], request: object) -> JSONResponse:
        return JSONResponse(await asyncio.get_running_loop().run_in_executor(pool, call_handler, handler, request))

    batcher = Batcher(recommend_batch, pool, max(1, get_core_count() // 2))
    app = FastAPI(title="lacunary", version=__version__, docs_url=None, redoc_url=None)
    app.add_middleware(AccessGuard, token=token)
    for error_type in (InputError, UnknownIdError, RequestValidationError):
        app.add_exception_handler(error_type, _handle_error)

    @app.post("/recommend", response_model=schema.RecommendResponse)
    async def recommend(request: schema.RecommendRequest) -> JSONResponse:
        """The best targets for a source, for a history, or for a source with fresh events."""
        return JSONResponse(await batcher(repr(dict(request) | {"source": None, "history": None}), request))

    @app.post("/similar", response_model=schema.ItemsResponse)
    async def find_similar(request: schema.SimilarRequest) -> JSONResponse:
        """What goes with a target."""
        return await run_handler(handlers.find_similar, request)

    @app.post("/predict", response_model=schema.ScoresResponse)
    async def predict(request: schema.PredictRequest) -> JSONResponse:
        """The score of each pair."""
        return await run_handler(handlers.predict, request)

    @app.post("/search", response_model=schema.SearchResponse)
    async def search(request: schema.SearchRequest) -> JSONResponse:
        """Sources and targets by a part of their id or name."""
        return await run_handler(handlers.search, request)

    @app.post("/history", response_model=schema.HistoryResponse)
    async def get_history(request: schema.HistoryRequest) -> JSONResponse:
        """A source's latest stored events."""
        return await run_handler(handlers.get_history, request)

    @app.get("/health", response_model=schema.HealthResponse)
    async def get_health() -> JSONResponse:
        """Which model is in service."""
        return JSONResponse(handlers.get_health(served.model))

    @app.get("/", response_class=HTMLResponse)
    async def get_page() -> HTMLResponse:
        """A page for judging the model by eye."""
        html = files("lacunary.server").joinpath("page.html").read_text(encoding="utf-8")
        return HTMLResponse(
            html, headers={"Content-Security-Policy": _build_security_policy(html), "X-Content-Type-Options": "nosniff"}
        )

    return app


async def _handle_error(_: Request, error: Exception) -> JSONResponse:
    """Respond with one sentence, which does not echo the body."""
    if isinstance(error, RequestValidationError):
        messages = (
            f"{'.'.join(str(part)[:60] for part in detail['loc'])}: {detail['msg']}"
            for detail in error.errors()[:_MAX_SHOWN_ERRORS]
        )
        is_unparsable = any(
            detail["type"] == "json_invalid" or (detail["loc"] == ("body",) and detail["type"] != "value_error")
            for detail in error.errors()[:1]
        )
        text = "Send one JSON object, with Content-Type: application/json." if is_unparsable else "; ".join(messages)
    else:
        text = str(error)
    return JSONResponse(
        {"detail": text.encode(errors="replace").decode()}, 404 if isinstance(error, UnknownIdError) else 422
    )


def _build_security_policy(html: str) -> str:
    """Return a Content-Security-Policy that allows only the page's own script and requests to its own server."""
    [script] = re.findall(r"<script>(.*?)</script>", html, re.DOTALL)
    digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    allowed = f"script-src 'sha256-{digest}'; style-src 'unsafe-inline'; connect-src 'self'; img-src data:"
    return f"default-src 'none'; {allowed}; frame-ancestors 'none'; form-action 'none'; base-uri 'none'"
