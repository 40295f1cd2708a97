"""The filter, as in `operator=blur,mri psnr>=30 -unconverged`.

A `Catalogue` settles what each name and word means for each run. The page gets it as it is, with
the grammar, so `filter.js` repeats only `Catalogue.matching`. One test runs both on the same cases.
"""

import operator
import re
from collections.abc import Sequence
from dataclasses import dataclass, field

from latentinv.errors import InputError
from latentinv.reporting.dashboard.runs import FLAGS, STATUSES, Run, differing
from latentinv.reporting.dashboard.settings import is_group
from latentinv.reporting.dashboard.table import HEADLINE, metric_names, number_text

# These patterns are also valid in JavaScript.
_SIGN = r"(?:<=|>=|!=|==|=|<|>)"
_END = r"(?=[\s,]|$)"
VALUE = r"""(?:"[^"]*"|'[^']*'|\[[^=]*?\]|[^\s,<>=!≤≥≠"']+)""" + _END
_VALUES = rf"{VALUE}(?:,{VALUE}(?!\s*{_SIGN}))*"
# Its groups are what precedes the term, the negation, the name, the sign and the values.
TERM = (
    rf"([\s,]*)(?:and\s+)?(-(?![0-9.]+{_END})|!|not\s+)?"
    rf"(?:([^\s,<>=!\"']+)\s*({_SIGN})\s*)?({_VALUES})"
)
NUMBER = r"[+-]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:e[+-]?[0-9]+)?"
STATES = (*STATUSES, "converged", *FLAGS)
ORDERS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}
MESSAGES = {
    "unreadable": 'the filter cannot be read from "{0}" on; write terms such as operator=blur,mri '
    "or psnr>=30, and put text with = or spaces in quotes",
    "or": 'the filter has no "or"; list the alternatives with commas, as in operator=blur,mri',
    "unknown": 'no run has a setting or a metric called "{0}"',
    "ambiguous": '"{0}" may mean {1}; give the whole name',
    "no number": '"{0}{1}" must be followed by one number, with a point for decimals',
    "not numeric": '"{0}" is not a number in any run, so it cannot be compared with {1}',
}

Value = float | str


@dataclass
class _Term:
    """Without a `key`, the `values` are words to look for."""

    negated: bool
    key: str | None
    sign: str
    values: list[Value] = field(default_factory=list)


@dataclass
class Catalogue:
    """What can be asked of some runs, all in lower case.

    `fields` has, for each key and run, the values that count as equal; `<` and `>` take the first.
    `names` leads from what a user may type to the keys that it can mean. A word is looked for in a
    run's `text`, unless it is one of `STATES`.
    """

    fields: dict[str, list[list[Value]]]
    names: dict[str, list[str]]
    text: list[str]

    @classmethod
    def of(cls, runs: Sequence[Run]) -> "Catalogue":
        each, varying = [_fields(run) for run in runs], differing(runs)
        keys = list(dict.fromkeys(key for own in each for key in own))
        settings = list(dict.fromkeys(key for run in runs for key in run.settings))
        names: dict[str, list[str]] = {}
        # Of several keys with one ending, the user most likely means the one that the table shows.
        for candidates in metric_names(runs), settings, varying:
            names |= _by_ending(candidates)
        titles = {title: key for key, title in HEADLINE.items()} | {"rhat": "rhat_max"}
        names |= {title.lower(): [key] for title, key in titles.items() if key in keys}
        names |= {key.lower(): [key] for key in keys}
        fields = {key: [own.get(key, []) for own in each] for key in keys}
        return cls(fields, names, [_text(run, varying) for run in runs])

    def matching(self, text: str) -> list[bool]:
        """For each run, whether all terms of the filter hold."""
        terms = self._terms(text.lower())
        return [all(self._holds(own, run) for own in terms) for run in range(len(self.text))]

    def _terms(self, text: str) -> list[_Term]:
        terms: list[_Term] = []
        while text.strip(" ,\t\n"):
            if not (found := re.match(TERM, text)):
                raise _refusal("unreadable", text.strip(" ,\t\n"))
            gap, negation, name, sign, listed = found.groups()
            text, words = text[found.end() :], [_unquoted(own) for own in re.findall(VALUE, listed)]
            values = [_value(word) for word in words]
            if name:
                terms.append(self._condition(bool(negation), name, sign, values))
            elif listed == "or":
                raise _refusal("or")
            elif "," in gap and not negation and terms and self._continues(terms[-1], values[0]):
                terms[-1].values += values
            else:
                terms.append(_Term(bool(negation), None, "=", list(words)))
        return terms

    def _condition(self, negated: bool, name: str, sign: str, values: list[Value]) -> _Term:
        if name not in self.names:
            raise _refusal("unknown", name)
        if len(keys := self.names[name]) > 1:
            raise _refusal("ambiguous", name, " or ".join(keys))
        if sign in ORDERS:
            if len(values) > 1 or isinstance(values[0], str):
                raise _refusal("no number", name, sign)
            if all(not own or isinstance(own[0], str) for own in self.fields[keys[0]]):
                raise _refusal("not numeric", name, sign)
        return _Term(negated != (sign == "!="), keys[0], sign, values)

    def _continues(self, term: _Term, value: Value) -> bool:
        """After `seed=0, ` the `1` is one more seed, and `converged` would be a new term."""
        if term.key is None or term.sign in ORDERS:
            return False
        return not isinstance(value, str) or any(value in own for own in self.fields[term.key])

    def _holds(self, term: _Term, run: int) -> bool:
        if term.key is None:
            states, text = self.fields["status"][run], self.text[run]
            holds = any(own in states if own in STATES else str(own) in text for own in term.values)
        elif term.sign in ORDERS:
            first = next(iter(self.fields[term.key][run]), "")
            holds = not isinstance(first, str) and ORDERS[term.sign](first, float(term.values[0]))
        else:
            holds = any(own in self.fields[term.key][run] for own in term.values)
        return holds != term.negated


def _refusal(message: str, *parts: str) -> InputError:
    return InputError(MESSAGES[message].format(*parts))


def _unquoted(word: str) -> str:
    return word[1:-1] if word[0] in "\"'" else word


def _value(text: str) -> Value:
    """A number, or text without its spaces, so that `[8,8]` equals `[8, 8]`."""
    return float(text) if re.fullmatch(NUMBER, text) else text.replace(" ", "")


def _fields(run: Run) -> dict[str, list[Value]]:
    """A metric equals both its exact value and the rounded one that the table shows."""
    fields: dict[str, list[Value]] = {
        key: [value, _value(number_text(key, value))] if key in HEADLINE else [value]
        for key, value in run.metrics.items()
    }
    for key, value in (run.settings | {"run": run.name}).items():
        text = str(value).lower()
        fields[key] = [text, "none"] if text == "null" else [_value(text)]
    states = [run.status, *run.flags] + ["converged"] * bool(run.converged)
    if run.converged is not None:
        fields["converged"] = [str(run.converged).lower()]
    return fields | {"status": list(states)}


def _text(run: Run, varying: Sequence[str]) -> str:
    """The run's name, the values that its row shows, and the choice of each group."""
    choices = [key for key in run.settings if is_group(key, run.settings)]
    values = (str(run.settings.get(key, "")) for key in dict.fromkeys([*varying, *choices]))
    return "\n".join([run.name, *values]).lower()


def _by_ending(keys: Sequence[str]) -> dict[str, list[str]]:
    """`a.b.c` may be called `b.c` or `c`."""
    endings: dict[str, list[str]] = {}
    for key in keys:
        for dot in re.finditer(r"\.", key):
            endings.setdefault(key[dot.end() :].lower(), []).append(key)
    return endings
