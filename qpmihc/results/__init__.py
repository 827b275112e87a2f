"""The result folder: its format, the measurements in it, its tables and its report."""
