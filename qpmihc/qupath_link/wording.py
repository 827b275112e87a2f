"""Messages that were written for the command line, in the words of QuPath's window or of its `--args`."""

import re

_AS_ARGUMENTS = {
    r"--(accept|case-key|threshold|gate|out) (?=\w+[.=]|['\"\d])": r"--args \1=",
    r"--(accept|case-key|threshold|gate|out|model|target)\b": r"--args \1",
    r"--(tissue|whole-image)\b": r"--args regions=\1",
    r"--roi-class\b": "--args regions",
}
_IN_THE_WINDOW = {
    r"give --accept (\w+)": r"accept the flag \1",
    r"give --tissue or --whole-image": "choose the tissue or the whole image under Regions",
    r"give --case-key": "choose a rule under Cases",
    r"(?:an? )?--case-key": "the rule under Cases",
    r"--accept\b": "Accept",
    r"--threshold\b": "The cutoff",
    r"--roi-class or --whole-image|--roi-class\b": "the choice under Regions",
    r"Give (?:another --out|--out a new folder)": "Move or rename that folder",
    r",? or give another --out": "",
    r"--out\b": "The result folder",
    r"in QuPath and save": "in QuPath",
    r"(?:run|give) the same command again": "run it again",
}
_IN_BOTH = {
    r"Give it in µm with --pixel-size(?:, or set it in QuPath's Image tab)?": "Set it in QuPath's Image tab",
    r" If the whole image is dotted, give --whole-image\.": "",
    r"[Gg]ive (?:the \w+'s |its |the right )?--pixel-size": "set the pixel size in QuPath's Image tab",
    r"--pixel-size\b": "the pixel size",
}
_ANY_OTHER = re.compile(r"(?<!\S)--(?!args\b|save\b)([a-z][a-z-]*)")


def in_qupaths_words(text: str, has_window: bool) -> str:
    """An option that QuPath has no twin of is named as the command line's."""
    for pattern, words in (_IN_BOTH | (_IN_THE_WINDOW if has_window else _AS_ARGUMENTS)).items():
        text = re.sub(pattern, words, text)
    return _ANY_OTHER.sub(r"the command line's option \1", text)
