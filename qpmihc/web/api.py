"""The JSON API. The page uses nothing else."""

import io
from collections.abc import Callable
from typing import Annotated, Any

import anyio
from fastapi import APIRouter, Depends, HTTPException, Query, Request, Response
from fastapi.responses import HTMLResponse

from qpmihc.core.errors import InputError
from qpmihc.core.scoring import read_cutoffs
from qpmihc.core.spreadsheets import csv_text
from qpmihc.core.units import PixelSize
from qpmihc.qupath.geojson_writer import write_geojson
from qpmihc.web import analysis, counting, downloads
from qpmihc.web.catalog import Catalog
from qpmihc.web.limits import Limits
from qpmihc.web.schema import (
    Case,
    Detection,
    ModelInfo,
    Offer,
    PrintedCase,
    Refusal,
    Side,
    Snapshot,
    Summary,
    Tally,
)
from qpmihc.web.summary import summarise

router = APIRouter(
    prefix="/api",
    responses={422: {"model": Refusal, "description": "What is wrong, and the remedy."}},
)


def _binary(media_type: str) -> dict[str, Any]:
    return {"content": {media_type: {"schema": {"type": "string", "format": "binary"}}}}


_TAKES_A_FILE = {"requestBody": {"required": True, **_binary("application/octet-stream")}}


class Service:
    """All that requests share. None of it comes from a request."""

    def __init__(self, catalog: Catalog, limits: Limits) -> None:
        self.catalog, self.limits = catalog, limits
        # One analysis uses every core. A second keeps them busy while the first decodes; more only take memory.
        self._turns = anyio.CapacityLimiter(2)

    async def in_turn(self, request: Request, work: Callable[[bytes], Any]) -> Any:
        """Work on the uploaded file, unless its sender has left while it waited."""
        if request.headers.get("content-type", "").startswith("multipart/"):
            raise InputError(
                "Send the file itself as the body, and not a form: curl --data-binary @FILE."
            )
        data = await request.body()
        async with self._turns:
            if await request.is_disconnected():
                raise HTTPException(408, "The sender has left.")
            return await anyio.to_thread.run_sync(work, data)

    def model_of(self, case: Case) -> ModelInfo:
        return self.catalog.info(case.snapshots[0].tally.model)


async def _service(request: Request) -> Service:
    return request.app.state.service


Shared = Annotated[Service, Depends(_service)]
ModelName = Annotated[str, Query(description="A name from /api/models.", max_length=300)]
Scale = Annotated[str, Query(description="0.25, or 0.25x0.5 where x and y differ.", max_length=60)]
Threshold = Annotated[
    str | None, Query(description="Of a DAB model, as for qpmihc run --threshold.", max_length=60)
]


@router.get("/models")
def models(service: Shared) -> Offer:
    """The models on offer, and the server's limits."""
    return Offer(
        models=[service.catalog.info(name) for name in service.catalog.models],
        limits=service.limits,
    )


@router.get("/scale")
def scale(
    service: Shared, model: ModelName, pixel_size_um: Scale, width: Side, height: Side
) -> PixelSize:
    """The scale as µm a pixel in x and y, or the refusal that /api/detect would give a snapshot of this size."""
    size = analysis.read_scale(pixel_size_um)
    analysis.check_scale((width, height), size, service.catalog, model, service.limits)
    return size


@router.post("/detect", openapi_extra=_TAKES_A_FILE)
async def detect(
    request: Request,
    service: Shared,
    model: ModelName,
    pixel_size_um: Scale,
    threshold: Threshold = None,
) -> Detection:
    """Find the cells in a JPEG, PNG, TIFF or BMP file, sent as the body."""
    size, thresholds = analysis.read_scale(pixel_size_um), read_cutoffs(threshold)
    return await service.in_turn(
        request,
        lambda data: analysis.detect_in(
            data, service.catalog, model, size, service.limits, thresholds
        ),
    )


@router.post(
    "/picture",
    openapi_extra=_TAKES_A_FILE,
    response_class=Response,
    responses={200: _binary("image/jpeg")},
)
async def picture(request: Request, service: Shared) -> Response:
    """The file's pixels as a JPEG, with the headers X-Fingerprint and X-Orientation (EXIF, 1 to 8).

    X-Pixel-Width-Um is there if the file states its scale.
    """
    shown = await service.in_turn(request, lambda data: analysis.picture_of(data, service.limits))
    headers = {"X-Fingerprint": shown.fingerprint, "X-Orientation": str(shown.orientation)}
    if shown.stated_pixel_size_um:
        headers["X-Pixel-Width-Um"] = f"{shown.stated_pixel_size_um[0]:.4g}"
    return Response(shown.jpeg, 200, headers, "image/jpeg")


@router.post("/count")
def count(snapshot: Snapshot, service: Shared) -> Tally:
    """Count a snapshot again, after its cells, regions or exclusions have changed."""
    return counting.tally(snapshot, service.catalog.info(snapshot.model))


@router.post("/case")
def summary(case: Case, service: Shared) -> Summary:
    """The share, its interval and where that lies against the cutoffs, for each snapshot and pooled."""
    return summarise(case, service.model_of(case))


@router.post("/table", response_class=Response, responses={200: _binary("text/csv")})
def table(case: Case, service: Shared) -> Response:
    """The case as CSV: one row a snapshot, and a last one for the case."""
    text = csv_text(downloads.table(case, summary(case, service), service.model_of(case)))
    return Response(text.encode("utf-8-sig"), media_type="text/csv")


@router.post("/page", response_class=HTMLResponse)
def page(case: PrintedCase, service: Shared) -> str:
    """The case as one self-contained page to print."""
    return downloads.printable_page(case, summary(case, service), service.model_of(case))


@router.post("/geojson", response_class=Response, responses={200: _binary("application/geo+json")})
def geojson(snapshot: Snapshot, service: Shared) -> Response:
    """The snapshot's dots in a Region* annotation, for QuPath and for qpmihc train."""
    written = io.BytesIO()
    write_geojson(counting.labels(snapshot, service.catalog.info(snapshot.model)), written)
    return Response(written.getvalue(), media_type="application/geo+json")
