"""The live link with QuPath: what its scripts ask for, and results on their way into a project."""
