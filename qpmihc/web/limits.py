"""What the server accepts. The API states these, and refuses anything past them before it does the work."""

from pydantic import BaseModel, Field


class Limits(BaseModel, frozen=True):
    upload_bytes: int = Field(default=64_000_000, description="The largest snapshot file.")
    json_bytes: int = Field(default=32_000_000, description="The largest JSON request.")
    pixels: int = Field(default=50_000_000, description="The most pixels in a snapshot.")
    area_mm2: float = Field(default=25.0, description="The largest area that a snapshot may show.")
    waiting_requests: int = Field(
        default=32, description="The most requests that may be arriving, waiting or running."
    )
    upload_seconds: float = Field(
        default=60.0, description="The longest that a request may take to arrive."
    )


MAX_CELLS = 400_000
MAX_SNAPSHOTS = 200
MAX_DRAWN_POINTS = 5_000
MAX_CROSSINGS = 2_000
