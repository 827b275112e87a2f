"""What `image.json` says of an image, whatever found its objects."""

from typing import Any

from qpmihc.pipeline.survey import Survey
from qpmihc.results.store import ImageInfo


def image_info(found: Survey, **about_objects: Any) -> ImageInfo:
    image = found.image
    return ImageInfo(
        name=image.name,
        path=str(image.path) if image.path else None,
        project=str(image.project) if image.project else None,
        entry_id=image.key if image.project else None,
        case=found.case,
        metadata=image.metadata,
        size=found.slide.size,
        pixel_size_um=found.slide.require_pixel_size(),
        z=found.plane[0],
        t=found.plane[1],
        **about_objects,
    )
