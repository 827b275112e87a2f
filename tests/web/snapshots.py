"""Snapshots for tests: synthetic fields, and what a microscope camera adds to them."""

import io
from functools import cache

import numpy as np
from PIL import ExifTags, Image, ImageDraw, ImageFilter, ImageFont
from qpmihc.sample_projects.tissue import draw_tissue


def encoded(pixels, file_format="PNG", **options):
    file = io.BytesIO()
    (pixels if isinstance(pixels, Image.Image) else Image.fromarray(pixels)).save(
        file, file_format, **options
    )
    return file.getvalue()


def turned(pixels, orientation, file_format):
    """A file that stores these pixels, and asks by EXIF for them to be shown turned."""
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    return encoded(pixels, file_format, exif=exif)


@cache
def marrow(seed=0, size=(400, 300), positive=0.2):
    """Synthetic CD138 at 0.5 µm a pixel: blue nuclei, this share of them in a brown ring."""
    random = np.random.default_rng(seed)
    image = Image.new("RGB", (2 * size[0], 2 * size[1]), (226, 223, 229))
    pen = ImageDraw.Draw(image)
    grid = np.mgrid[30 : image.width - 20 : 54, 30 : image.height - 20 : 54].reshape(2, -1).T
    for centre in (grid + random.uniform(-8, 8, grid.shape))[random.random(len(grid)) < 0.9]:
        if random.random() < positive:
            pen.circle(centre.tolist(), 19, (196, 176, 168), (104, 70, 46), 5)
        pen.circle(centre.tolist(), random.uniform(9, 12), (128, 120, 170))
    pixels = np.asarray(image.filter(ImageFilter.GaussianBlur(1.5)).reduce(2)) + random.normal(
        0, 4, (*size[::-1], 1)
    )
    return pixels.clip(0, 255).astype(np.uint8)


@cache
def graded_nuclei(seed=0):
    """Synthetic Ki-67 at 0.5 µm a pixel, 400 × 300: blue nuclei, and brown ones of three strengths."""
    random = np.random.default_rng(seed)
    colors = [(128, 128, 180), (128, 128, 180), (195, 160, 130), (160, 115, 75), (90, 50, 25)]
    image = Image.new("RGB", (800, 600), (222, 220, 228))
    grid = np.mgrid[30:780:54, 30:580:54].reshape(2, -1).T
    for centre in grid + random.uniform(-8, 8, grid.shape):
        ImageDraw.Draw(image).circle(
            centre.tolist(), random.uniform(13, 17), colors[random.integers(len(colors))]
        )
    pixels = np.asarray(image.filter(ImageFilter.GaussianBlur(1.5)).reduce(2)) + random.normal(
        0, 4, (300, 400, 1)
    )
    return pixels.clip(0, 255).astype(np.uint8)


@cache
def multiplex():
    """Synthetic six-stain tissue at 0.5 µm a pixel."""
    return draw_tissue(size=(512, 384), seed=1, per_mm2={"K17": 40}).pixels


def through_eyepiece(pixels, blur=2):
    """The field in a noisy black surround, and the mask of the surround."""
    height, width = pixels.shape[:2]
    circle = Image.new("L", (width, height))
    ImageDraw.Draw(circle).circle((width / 2, height / 2), 0.46 * min(width, height), 255)
    light = np.asarray(circle.filter(ImageFilter.GaussianBlur(blur)))[..., None] / 255
    black = np.random.default_rng(0).uniform(2, 16, pixels.shape)
    return (pixels * light + black * (1 - light)).astype(np.uint8), np.asarray(circle) == 0


def with_scale_bar(pixels, ink="black", plate=None):
    """The field with a bar and its label burnt into a corner, and the mask of the ink."""
    height, width = pixels.shape[:2]
    left, bottom, unit = 0.7 * width, 0.95 * height, height / 100
    image, mask = Image.fromarray(pixels), Image.new("1", (width, height))
    if plate:
        ImageDraw.Draw(image).rectangle(
            (left - 2 * unit, bottom - 8 * unit, 0.97 * width, bottom + 2 * unit), plate
        )
    for pen, color in ((ImageDraw.Draw(image), ink), (ImageDraw.Draw(mask), 1)):
        pen.rectangle((left, bottom - unit, 0.95 * width, bottom), color)
        pen.text(
            (left + 4 * unit, bottom - 7 * unit), "100 um", color, ImageFont.load_default(5 * unit)
        )
    return np.asarray(image), np.asarray(mask)
