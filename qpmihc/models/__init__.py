"""The networks, and the folder that stores a trained model."""
