"""Stitching and registration."""
