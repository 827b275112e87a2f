"""Where the files that QuPath wrote are."""

from pathlib import Path

GOLDEN = Path(__file__).parent / "golden"
VERSIONS = ["0.2.3", "0.3.2", "0.4.4", "0.5.1", "0.6.0", "0.7.0"]
