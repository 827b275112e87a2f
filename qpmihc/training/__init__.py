"""From dots or registered pairs to a trained model."""
