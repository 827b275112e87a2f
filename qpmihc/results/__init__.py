"""The result folder: its store, tables and report."""
