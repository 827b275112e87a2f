"""Distances, bands and point-pattern statistics."""
