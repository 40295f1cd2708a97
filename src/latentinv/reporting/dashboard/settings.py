"""A run's settings under flat keys, and which of them tell some runs apart."""

import itertools
import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any, TypeVar

from latentinv.results.nested import flattened

Settings = dict[str, Any]
Item = TypeVar("Item")

# These change where a job keeps its files and what it reports, and not its result.
INCIDENTAL = ("logger", "cache", "objective", "trust", "baselines", "export", "dry_run")
# Each of these decides which other settings a run has at all, the later ones included.
FOUNDATIONS = ("config", "version", "checkpoint", "prior.family")
# A choice such as `prior=manifold` is no more than a name for a value of one of these.
NAMED_BY_A_CHOICE = ("prior.covariance", "sampler.anneal")
# The longest value that fits a plot's legend or axis on a phone.
SHORT = 28
# A word, a number or a `key=value`, or else one character.
WORD = r"[^\W_]+(?:[=.][^\W_]+)*|[\W_]"


def settings_of(config: dict[str, Any], record: dict[str, Any]) -> Settings:
    """What decides the result of a job with this `config` and this `run.json`.

    A group, such as `operator`, has the name of its choice as its value. A setting that names a
    file is followed by `<key>.hash`, a hash of the file's content.
    """
    choices, unused = record.get("choices", {}), [*INCIDENTAL, "trainer.keep_examples"]
    if config.get("checkpoint"):
        unused += ["model", "trainer"] + ["dataset"] * ("path" in config.get("observations", ()))
    settings = {group: name for group, name in choices.items() if group in ("prior", "experiment")}
    for key, value in flattened(config).items():
        # The accelerator also runs the inversion, and so decides its time.
        if (key in unused or group_of(key) in unused) and key != "trainer.accelerator":
            continue
        group, _, last = key.rpartition(".")
        if last == "_target_":
            settings[group] = choices.get(group) or str(value).removesuffix(".run").split(".")[-1]
        settings[key] = value if type(value) in (int, float) else as_text(value)
        if digest := record.get("inputs", {}).get(key):
            settings[f"{key}.hash"] = str(digest)[:8]
    return settings | _version(record)


def settings_without_config(name: str, record: dict[str, Any]) -> Settings:
    """What `run.json` alone tells. `config` keeps the run from being pooled with any other."""
    choices = {key: own for key, own in record.get("choices", {}).items() if key not in INCIDENTAL}
    seed = {"seed": record["seed"]} if "seed" in record else {}
    return choices | seed | _version(record) | {"config": f"unknown ({name})"}


def _version(record: dict[str, Any]) -> Settings:
    """The first format, that of 0.1.0, does not name its release."""
    version = record.get("versions", {}).get("latentinv")
    version = version or ("0.1.0" if record.get("format") == 1 else None)
    return {"version": version} if version else {}


def as_text(value: Any) -> str:
    """A value as it is written on the command line."""
    if isinstance(value, list):
        return f"[{', '.join(map(as_text, value))}]"
    if value is None:
        return "null"
    return str(value).lower() if isinstance(value, bool) else str(value)


def group_of(key: str) -> str:
    return key.partition(".")[0]


def is_group(key: str, settings: Settings) -> bool:
    """Whether the value of `key` is the name of a choice."""
    return key == "prior" or f"{key}._target_" in settings


def is_seed(key: str) -> bool:
    return key.rpartition(".")[2] == "seed"


def grouped(items: Iterable[Item], key: Callable[[Item], Hashable]) -> list[list[Item]]:
    """The `items` that have the same `key`, in the order of their first appearance."""
    groups: dict[Hashable, list[Item]] = {}
    for item in items:
        groups.setdefault(key(item), []).append(item)
    return list(groups.values())


def differing_keys(finished: Sequence[Settings], others: Sequence[Settings] = ()) -> list[str]:
    """The keys that tell apart the settings of `finished` runs, or those of the `others`.

    Any two finished runs whose settings differ also differ in one of these keys. Left out are the
    settings that only come with another, as `operator.angles` comes with `operator=tomography`,
    and seeds that only follow `seed`.
    """
    runs = [*finished, *(own for own in others if own)]
    keys = []
    for key in dict.fromkeys(key for own in runs for key in own):
        having = [own for own in runs if key in own]
        if key != "seed" and is_seed(key) and all(own[key] == own.get("seed") for own in having):
            continue
        several = len({own[key] for own in having}) > 1
        if not several and len(having) == len(runs):
            continue
        derived = key in NAMED_BY_A_CHOICE or key.endswith(("._target_", ".hash"))
        if (several and not derived) or _varies_alone(key, finished) or _varies_alone(key, others):
            keys.append(key)
    return keys


def _varies_alone(key: str, runs: Sequence[Settings]) -> bool:
    """Whether `key` differs, or is only sometimes set, while all that it comes with is the same."""
    if key in FOUNDATIONS:
        context = list(FOUNDATIONS[: FOUNDATIONS.index(key)])
    else:
        parents = [key[: dot.start()] for dot in re.finditer(r"\.", key)]
        targets = [f"{parent}._target_" for parent in parents]
        context = [own for own in (*FOUNDATIONS, *parents, *targets) if own != key]
    alike = grouped(filter(None, runs), lambda own: tuple(map(own.get, context)))
    return any(len({own.get(key) for own in group}) > 1 for group in alike)


def short_keys(keys: Sequence[str]) -> dict[str, str]:
    """The end of each key, unless another has the same end or it would mean nothing alone."""
    ends = [key.rpartition(".")[2] for key in keys]
    return {
        key: end if ends.count(end) == 1 and end not in ("hash", "_target_") else key
        for key, end in zip(keys, ends, strict=True)
    }


def short_texts(texts: Iterable[str]) -> dict[str, str]:
    """Each of `texts`, or if it is long the words in which it parts from the other long ones.

    Texts that differ still do.
    """
    whole = {text: text for text in texts}
    long = {text: (*re.findall(WORD, text), "") for text in whole if len(text) > SHORT}
    following: dict[tuple[str, ...], set[str]] = defaultdict(set)
    for words in long.values():
        for place, word in enumerate(words):
            following[words[:place]].add(word)
    short = dict(whole)
    for text, words in long.items():
        forks = [place for place in range(len(words)) if len(following[words[:place]]) > 1]
        short[text] = _abridged(words, forks) if forks else f"…{text[1 - SHORT :]}"
    return short if len(set(short.values())) == len(short) else whole


def _abridged(words: Sequence[str], needed: list[int]) -> str:
    """The `needed` words, and as many after the first of them as there is room for."""

    def keeping(places: set[int]) -> str:
        stretches = itertools.groupby(range(len(words)), places.__contains__)
        texts = ((kept, "".join(words[place] for place in own)) for kept, own in stretches)
        return "".join(text if kept or not text else "…" for kept, text in texts)

    ends = range(needed[0], len(words) + 1)
    candidates = [keeping({*needed, *range(needed[0], end)}) for end in ends]
    return max((own for own in candidates if len(own) <= SHORT), key=len, default=candidates[0])
