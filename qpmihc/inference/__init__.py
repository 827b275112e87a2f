"""From a slide and a model to objects, tile by tile. What is particular to a task lies in `tasks`."""
