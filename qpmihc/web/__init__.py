"""The snapshot app."""
