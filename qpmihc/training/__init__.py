"""Examples, augmentation and the one training loop. What is particular to a task lies in `tasks`."""
