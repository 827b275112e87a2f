"""From a slide and a model to objects, tile by tile."""
