"""One image, from its regions to its result."""
