"""QuPath's preferences, which Java keeps in Windows' registry, in a property list on macOS, and else in a file."""

import base64
import plistlib
import re
import string
import subprocess
import sys
from contextlib import suppress
from pathlib import Path
from xml.etree import ElementTree

from qpmihc.core.files import write_text
from qpmihc.qupath.damage import parsing

_NODE = "io.github.qupath"
_MAC_DOMAIN = "com.apple.java.util.prefs"
_XML_HEADING = (
    '<?xml version="1.0" encoding="UTF-8" standalone="no"?>\n'
    '<!DOCTYPE map SYSTEM "http://java.sun.com/dtd/preferences.dtd">\n'
)
_FOLDER_DIGITS = str.maketrans(string.ascii_uppercase + "/", "!\"#$%&'(),-.:;<>@[]^`_{|}~?")
"""Java's variant of base 64, which has no capitals."""


def preference(version: str, key: str, default: str) -> str:
    """A preference of one QuPath series, such as "0.6". One that is not set is set to `default` first."""
    in_store = {"win32": _in_registry, "darwin": _in_property_list}.get(sys.platform, _in_file)
    return in_store(version, key, default)


def _in_file(version: str, key: str, default: str) -> str:
    names = ("_" + base64.b64encode(name.encode("utf-16-be")).decode() for name in (_NODE, version))
    path = Path.home().joinpath(
        ".java", ".userPrefs", *(name.translate(_FOLDER_DIGITS) for name in names), "prefs.xml"
    )
    with parsing(
        path, "QuPath's preferences", "Start QuPath and close it, which writes them again."
    ):
        try:
            stored = (
                ElementTree.parse(path).getroot() if path.exists() else ElementTree.Element("map")
            )
        except ElementTree.ParseError as error:
            raise ValueError(error) from error
    entry = stored.find(f"entry[@key='{key}']")
    if entry is None:
        entry = ElementTree.SubElement(stored, "entry", key=key)
    if not entry.get("value", "").strip():
        entry.set("value", default)
        stored.set("MAP_XML_VERSION", "1.0")
        write_text(path, _XML_HEADING + ElementTree.tostring(stored, "unicode"))
    return entry.attrib["value"]


def _in_property_list(version: str, key: str, default: str) -> str:
    exported = subprocess.run(
        ["/usr/bin/defaults", "export", _MAC_DOMAIN, "-"], capture_output=True, check=True
    )
    stored = plistlib.loads(exported.stdout)
    node = stored.setdefault("/", {}).setdefault(f"{_NODE}/", {}).setdefault(f"{version}/", {})
    if not node.get(key):
        node[key] = default
        subprocess.run(
            ["/usr/bin/defaults", "import", _MAC_DOMAIN, "-"],
            input=plistlib.dumps(stored),
            check=True,
        )
    return node[key]


def _in_registry(version: str, key: str, default: str) -> str:
    if sys.platform != "win32":
        raise OSError("Only Windows has a registry.")
    import winreg

    with winreg.CreateKey(
        winreg.HKEY_CURRENT_USER, rf"Software\JavaSoft\Prefs\{_NODE}\{version}"
    ) as node:
        with suppress(FileNotFoundError):
            if value := winreg.QueryValueEx(node, to_registry(key))[0]:
                return from_registry(value)
        winreg.SetValueEx(node, to_registry(key), 0, winreg.REG_SZ, to_registry(default))
    return default


def to_registry(text: str) -> str:
    """Java marks capitals with a slash, exchanges the slashes, and spells other than ASCII in UTF-16 units."""

    def spelt(match: re.Match[str]) -> str:
        if match[0].isascii():
            return {"/": "\\", "\\": "//"}.get(match[0], f"/{match[0]}")
        return "".join(f"/u{unit}" for unit in match[0].encode("utf-16-be").hex(" ", 2).split())

    return re.sub(r"[A-Z/\\]|[^\0-\x7f]", spelt, text)


def from_registry(text: str) -> str:
    def meant(match: re.Match[str]) -> str:
        if match[0].startswith("/u"):
            return bytes.fromhex(match[0].replace("/u", "")).decode("utf-16-be")
        return {"\\": "/", "//": "\\"}.get(match[0], match[0][-1])

    return re.sub(r"(?:/u[0-9a-f]{4})+|/[A-Z/]|\\", meant, text)
