"""The images that an OME-TIFF describes, numbered as in QuPath, and the files that hold their planes."""

from pathlib import Path
from xml.etree.ElementTree import Element, ParseError, fromstring, tostring

from tifffile import TiffFile

from qpmihc.core.errors import InputError
from qpmihc.slides.file import StoredImage, choose_series


class OmeImages:
    """Empty for any other TIFF. One that is in memory names no other file."""

    def __init__(self, tiff: TiffFile) -> None:
        self._path, self._on_disk = Path(tiff.filehandle.path), tiff.filehandle.is_file
        self._root = _parsed(tiff.ome_metadata)
        own_id = self._root.get("UUID")
        named = (
            self._path.parent / one.get("MetadataFile", "")
            for one in self._root.iterfind("{*}BinaryOnly")
        )
        self.metadata_files = [file for file in named if self._on_disk and file.is_file()]
        for file in self.metadata_files:
            self._root = _parsed(_description(file))
        ids = {one.text for one in self._root.iterfind(".//{*}UUID")}
        # Where only one file is named, it is this one, which may have been renamed.
        self._id = ids.pop() if len(ids) == 1 and not self.metadata_files else own_id
        self._images = self._root.findall("{*}Image")
        self.files = {
            series: set(map(self._file, planes))
            for series, image in enumerate(self._images)
            if (planes := image.findall("{*}Pixels/{*}TiffData"))
        }
        self.own = [series for series, files in self.files.items() if self._path in files]
        """The images with planes in this very file."""

    def _file(self, planes: Element) -> Path:
        named = planes.find("{*}UUID")
        if named is None or named.text == self._id or not self._on_disk:
            return self._path
        return self._path.parent / named.get("FileName", self._path.name)

    def describe_one(self, name: str, series: int | None) -> str:
        """The XML without the other images: tifffile would open all their files, and number only those it finds."""
        offered = self.own if series is None and self.own else self.files
        chosen = choose_series(name, [self._scene(one) for one in offered], series)
        if missing := sorted(
            file.name for file in self.files[chosen] - {self._path} if not file.is_file()
        ):
            raise InputError(
                f"{name} has planes in {missing[0]}, which is not beside it. Copy the whole set of files."
            )
        root = Element(self._root.tag, {"UUID": self._id} if self._id else {})
        root.extend([self._images[chosen], *self._root.findall("{*}StructuredAnnotations")])
        return tostring(root, "unicode")

    def _scene(self, series: int) -> StoredImage:
        image = self._images[series]
        pixels = image.findall("{*}Pixels")[0].attrib
        return StoredImage(
            series, image.get("Name", ""), (int(pixels["SizeX"]), int(pixels["SizeY"]))
        )


def _description(file: Path) -> str | bytes | None:
    if file.suffix.lower() == ".ome":
        return file.read_bytes()
    with TiffFile(file) as tiff:
        return tiff.ome_metadata


def _parsed(xml: str | bytes | None) -> Element:
    try:
        return fromstring(xml or "")
    except ParseError:
        return Element("OME")
