"""The command line as a Windows user meant it."""

import re
import sys

_WORD = re.compile(r'(?:"[^"]*"|[^\s"])+')
_BEFORE_CLOSING_QUOTE, _ESCAPED_QUOTE = re.compile(r'[^\\]\\"(\s|$)'), re.compile(r'\\"\S')


def arguments() -> list[str]:
    """The words after the program's name."""
    if sys.platform == "win32" and any('"' in word for word in sys.argv):
        import ctypes

        command_line = ctypes.WINFUNCTYPE(ctypes.c_wchar_p)(
            ("GetCommandLineW", ctypes.windll.kernel32)
        )()
        if words := split_as_typed(command_line):
            return words[len(sys.orig_argv) - len(sys.argv) + 1 :]
    return sys.argv[1:]


def split_as_typed(command_line: str) -> list[str] | None:
    r"""The words of a line with a quoted folder such as `"D:\My slides\"`, or None if it has none.

    Windows takes that last backslash for an escape, and the rest of the line for part of the folder's name.
    """
    if not _BEFORE_CLOSING_QUOTE.search(command_line) or _ESCAPED_QUOTE.search(command_line):
        return None
    return [word.replace('"', "") for word in _WORD.findall(command_line)]
