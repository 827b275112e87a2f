"""Scores against dots, outlines, other readers and real stains."""
