"""QuPath's projects and files."""
