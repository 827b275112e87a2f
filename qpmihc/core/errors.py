"""The one error that users are meant to see, and the system's errors in their words."""

import errno
from pathlib import Path

_REMEDIES = {
    errno.ENOSPC: "Free some disk space",
    errno.ENOENT: "Check the path, and that its drive is connected",
    errno.EACCES: "Close any program that has it open, check that you may write there",
    errno.EROFS: "Choose a folder that can be written to",
    errno.ENAMETOOLONG: "Choose a shorter path",
}


class InputError(Exception):
    """Something that the user can put right. The message names the file, the value and the remedy."""


def explain_os_error(error: OSError) -> str:
    """What went wrong with which file, and the remedy for that cause."""
    path = error.filename2 or error.filename
    cause = f"{path}: {error.strerror}" if path else str(error)
    remedy = _REMEDIES.get(error.errno or 0, "Check the path and its drive")
    if isinstance(error, PermissionError) and Path(str(path)).suffix.lower() in (".csv", ".xlsx"):
        remedy = "Close the file if Excel has it open"
    return f"{cause}. {remedy}, and run again."
