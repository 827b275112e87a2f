"""What `qpmihc evaluate` does: set a model, or another reader, against what is known, and report the scores."""
