"""What every stage shares: objects, geometry, regions, errors, progress and files."""
