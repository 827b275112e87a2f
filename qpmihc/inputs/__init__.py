"""What INPUT and DATA mean: images, regions, cases, labels, and other tools' tables and outlines."""
