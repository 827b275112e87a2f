"""Small synthetic files in scanners' formats."""

import io
import struct

import imagecodecs
import numpy as np
import tifffile

COLOURS = [
    (151, 82, 62),
    (118, 62, 151),
    (30, 30, 30),
    (62, 147, 151),
    (165, 168, 45),
    (174, 38, 75),
]


def chart():
    """Six squares of 128 pixels, in two rows."""
    return np.array(COLOURS, np.uint8).reshape(2, 3, 3).repeat(128, 0).repeat(128, 1)


def write_svs(path, pixels, pixel_size_um=0.25, **options):
    description = f"Aperio Image Library\n{pixels.shape[1]}x{pixels.shape[0]}|AppMag = 40|MPP = {pixel_size_um}"
    tifffile.imwrite(
        path, pixels, tile=(128, 128), description=description, metadata=None, **options
    )
    return path


def write_scn(path, pixels, corner, canvas):
    """A Leica slide at 0.5 µm a pixel, of which only a part is scanned. OpenSlide gives that part as its bounds."""
    height, width = pixels.shape[:2]
    xml = f"""<?xml version="1.0"?><scn xmlns="http://www.leica-microsystems.com/scn/2010/10/01">
    <collection sizeX="{canvas[0] * 500}" sizeY="{canvas[1] * 500}"><barcode>MQ==</barcode><image>
    <creationDate>2020-01-01T00:00:00Z</creationDate><device model="Leica SCN400" version="1"/>
    <pixels sizeX="{width}" sizeY="{height}"><dimension sizeX="{width}" sizeY="{height}" r="0" ifd="0"/></pixels>
    <view sizeX="{width * 500}" sizeY="{height * 500}" offsetX="{corner[0] * 500}" offsetY="{corner[1] * 500}"/>
    <scanSettings><objectiveSettings><objective>20</objective></objectiveSettings><illuminationSettings>
    <numericalAperture>0.4</numericalAperture><illuminationSource>brightfield</illuminationSource></illuminationSettings>
    </scanSettings></image></collection></scn>"""
    resolution = {"resolution": (20000, 20000), "resolutionunit": "centimeter"}
    tifffile.imwrite(
        path,
        pixels,
        tile=(128, 128),
        description=xml,
        metadata=None,
        compression="zlib",
        **resolution,
    )
    return path


def write_crashing(path, when):
    """A Leica slide that crashes OpenSlide 4.0.1: as it is opened, or as it is read, with tiles of a petabyte."""
    data = write_scn(path, chart(), (3, 9), (900, 900)).read_bytes()
    if when == "opened":
        path.write_bytes(data.replace(b"objective>", b"objectiv_>"))
    else:
        with tifffile.TiffFile(path, mode="r+") as tiff:
            for name in ("TileWidth", "TileLength"):
                tiff.pages.first.tags[name].overwrite(2**24)
    return path


def ome_image(number, pixel_size_um, *files):
    """The XML of an RGB image of 200 × 100 pixels, with a z-slice in each file."""
    planes = "".join(
        f'<TiffData FirstZ="{z}" PlaneCount="1"><UUID FileName="{name}">urn:{name}</UUID></TiffData>'
        for z, name in enumerate(files)
    )
    return f"""<Image ID="Image:{number}"><Pixels DimensionOrder="XYCZT" Type="uint8" SizeX="200" SizeY="100" SizeC="3"
    SizeZ="{len(files) or 1}" SizeT="1" PhysicalSizeX="{pixel_size_um}" PhysicalSizeY="{pixel_size_um}">
    <Channel SamplesPerPixel="3"/>{planes or "<MetadataOnly/>"}</Pixels></Image>"""


def ome_xml(name, content):
    return f'<OME xmlns="http://www.openmicroscopy.org/Schemas/OME/2016-06" UUID="urn:{name}">{content}</OME>'


def write_ome(path, pixels, content):
    pixels = np.broadcast_to(np.uint8(pixels), (100, 200, 3))
    tifffile.imwrite(path, pixels, description=ome_xml(path.name, content), metadata=None)
    return path


def write_czi(path, scenes, jpeg_xr=False):
    """One colour block a scene, at 0.25 µm a pixel."""

    def segment(name, data):
        return struct.pack("<16sqq", name, len(data), len(data)) + data

    file, entries = io.BytesIO(), []
    file.write(bytes(32 + 512))
    for index, pixels in enumerate(scenes):
        height, width = pixels.shape[:2]
        sizes = [
            (b"X", 1000 * index - 70, width),
            (b"Y", 40, height),
            (b"C", 0, 1),
            (b"S", index, 1),
        ]
        entry = struct.pack(
            "<2siqiiB5xi", b"DV", 3, file.tell(), 0, 4 if jpeg_xr else 0, 0, len(sizes)
        )
        entry += b"".join(
            struct.pack("<4siifi", name, start, size, 0, size) for name, start, size in sizes
        )
        data = _as_zeiss_jpeg_xr(pixels) if jpeg_xr else pixels[..., ::-1].tobytes()
        file.write(
            segment(
                b"ZISRAWSUBBLOCK",
                (struct.pack("<iiq", 0, 0, len(data)) + entry).ljust(256, b"\0") + data,
            )
        )
        entries.append(entry)
    directory = file.tell()
    file.write(segment(b"ZISRAWDIRECTORY", struct.pack("<i124x", len(entries)) + b"".join(entries)))
    scaling = "".join(f'<Distance Id="{axis}"><Value>2.5e-7</Value></Distance>' for axis in "XY")
    xml = f"""<ImageDocument><Metadata><Information><Image><SizeC>1</SizeC><SizeS>{len(scenes)}</SizeS><Dimensions>
    <Channels><Channel Id="Channel:0" Name="Brightfield"/></Channels></Dimensions></Image></Information>
    <Scaling><Items>{scaling}</Items></Scaling></Metadata></ImageDocument>""".encode()
    metadata = file.tell()
    file.write(segment(b"ZISRAWMETADATA", struct.pack("<ii248x", len(xml), 0) + xml))
    file.seek(0)
    file.write(
        segment(
            b"ZISRAWFILE",
            struct.pack("<ii40xiqqiq", 1, 0, 0, directory, metadata, 0, 0).ljust(512, b"\0"),
        )
    )
    path.write_bytes(file.getvalue())
    return path


def _as_zeiss_jpeg_xr(pixels):
    """Zeiss declares the pixel format 24bppBGR, whose identifier differs from 24bppRGB's in its last byte."""
    data, identifier = (
        bytes(imagecodecs.jpegxr_encode(pixels)),
        bytes.fromhex("24c3dd6f034efe4bb1853d77768dc9"),
    )
    assert identifier + b"\x0d" in data
    return data.replace(identifier + b"\x0d", identifier + b"\x0c")
