"""Accuracy on real and synthetic data. These train networks, so they take far longer than the speed benchmarks."""
