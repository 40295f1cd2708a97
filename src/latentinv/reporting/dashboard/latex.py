"""Any text as LaTeX that prints it, and that compiles without further packages."""

import re
import unicodedata

_SYMBOLS = {sign: f"\\{sign}" for sign in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    # After \\, a bracket or a star would be read as its option.
    "[": "{[}",
    "]": "{]}",
    "*": "{*}",
    # After ! or ?, it would turn these upside down.
    "`": "{}`",
    "±": r"$\pm$",
    "×": r"$\times$",
    "°": r"$^\circ$",
    "µ": r"$\mu$",
    "…": r"\dots{}",
    "–": r"\textendash{}",
    "ß": r"\ss{}",
    **{sign: rf"\{name}{{}}" for sign, name in [("æ", "ae"), ("ø", "o"), ("ł", "l"), ("œ", "oe")]},
    **{sign: rf"\{name}{{}}" for sign, name in [("Æ", "AE"), ("Ø", "O"), ("Ł", "L"), ("Œ", "OE")]},
}
# LaTeX has no commands for the Greek letters that look like Latin ones.
_GREEK = "αβγδεζηθικλμνξπρστυφχψωΓΔΘΛΞΠΣΥΦΨΩ"
# Unicode's combining accents, and the commands that set them in LaTeX's default fonts.
_ACCENTS = dict(
    zip(
        "\u0300\u0301\u0302\u0303\u0304\u0306\u0307\u0308\u030a\u030b\u030c\u0327",
        "`'^~=u.\"rHvc",
        strict=True,
    )
)


def as_latex(text: str) -> str:
    parts = map(_character, unicodedata.normalize("NFC", text))
    # Two hyphens would become a dash.
    return re.sub("-(?=-)", "-{}", "".join(parts))


def _character(sign: str) -> str:
    if sign in _SYMBOLS or sign.isascii():
        return _SYMBOLS.get(sign, sign)
    if sign in _GREEK:
        name = unicodedata.name(sign).split()[-1].replace("LAMDA", "LAMBDA")
        return rf"$\{name.capitalize() if sign.isupper() else name.lower()}$"
    letter, *accents = list(unicodedata.normalize("NFD", sign))
    if letter.isascii() and letter.isalpha() and len(accents) == 1 and accents[0] in _ACCENTS:
        return rf"\{_ACCENTS[accents[0]]}{{{letter}}}"
    # XeTeX and LuaTeX, which define \Umathcode, take any character. pdfTeX would stop at it.
    return rf"\ifdefined\Umathcode {sign}\else{{[U+{ord(sign):04X}]}}\fi{{}}"
