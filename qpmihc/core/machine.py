"""What this process may use of the machine."""

import psutil


def usable_cores() -> int:
    """The cores that this process is allowed on, which on a cluster are fewer than the machine has."""
    process = psutil.Process()
    return len(process.cpu_affinity()) if hasattr(process, "cpu_affinity") else psutil.cpu_count() or 1
