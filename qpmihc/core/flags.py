"""Doubts about an image that travel with its numbers, into the tables and onto the screen."""

from pydantic import BaseModel


class Flag(BaseModel, frozen=True):
    code: str
    """Short and fixed, for filtering a table: `other_stain`, `blurred`."""
    message: str
    """What was seen and what to do, in a pathologist's words."""
    excludes: bool = False
    """Whether the image stays out of its case's totals."""
