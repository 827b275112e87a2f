"""The application: the API and the pages, behind the guard."""

import mimetypes
from importlib.metadata import version
from pathlib import Path

from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from fastapi.staticfiles import StaticFiles

from qpmihc.core.errors import InputError
from qpmihc.web.api import Service, router
from qpmihc.web.catalog import Catalog
from qpmihc.web.guard import Guard
from qpmihc.web.limits import Limits

_DESCRIPTION = (
    "Send a snapshot to /api/detect, then the tallies of a case's snapshots to /api/case. The server keeps nothing "
    "between requests. If it has a token, send the header Authorization: Bearer TOKEN. Every refusal is JSON with one "
    "message: 401 no token, 403 another page or host, 408 too slow, 413 too large, 422 bad input, 503 busy."
)


def create_app(catalog: Catalog, token: str | None = None, limits: Limits | None = None) -> FastAPI:
    limits = limits or Limits()
    # FastAPI's own pages load their scripts from the internet, so /docs is ours.
    app = FastAPI(
        title="qpmihc",
        version=version("qpmihc"),
        description=_DESCRIPTION,
        docs_url=None,
        redoc_url=None,
    )
    app.state.service = Service(catalog, limits)
    app.add_middleware(Guard, token=token, limits=limits)
    app.include_router(router)
    # Windows' registry often calls these plain text, which browsers then refuse to use.
    for suffix, media_type in {
        ".js": "text/javascript",
        ".css": "text/css",
        ".svg": "image/svg+xml",
    }.items():
        mimetypes.add_type(media_type, suffix)
    app.mount("/", StaticFiles(directory=Path(__file__).with_name("static"), html=True))
    app.exception_handler(InputError)(_refuse)
    app.exception_handler(RequestValidationError)(_refuse_invalid)
    return app


async def _refuse(request: Request, error: InputError) -> JSONResponse:
    return JSONResponse({"detail": str(error)}, 422)


async def _refuse_invalid(request: Request, error: RequestValidationError) -> JSONResponse:
    """The first fault alone: FastAPI's own answer repeats the whole request for each."""
    fault = error.errors()[0]
    place = ".".join(map(str, fault["loc"]))
    return JSONResponse({"detail": f"{place}: {fault['msg']}. /docs describes each request."}, 422)
