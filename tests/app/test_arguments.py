"""What a user types for a path, a key or a name reaches the setting as it was typed."""

import pytest
from hydra.core.override_parser.overrides_parser import OverridesParser

from latentinv.app.arguments import with_quoted_paths


def parsed(argument):
    return OverridesParser.create().parse_overrides([with_quoted_paths(argument)])[0]


@pytest.mark.parametrize(
    "argument",
    [
        "observations.key=Größe",
        "observations.truth_key=U(mV)",
        "operator.first.key=Signal, raw [V]",
        "noise.key=1.50",
        "dataset.key=true",
        "operator.key=B2:B9",
        "hydra.run.dir=Smith, J/out",
        "hydra.sweep.dir=Smith,J/out",
        "hydra.run.dir=[2024] it's/out",
        "hydra.run.dir=résultats/${seed}",
        "logger.project=2024",
        "logger.project=Rückprojektion (neu)",
        "+operator.label=µ-CT",
    ],
)
def test_text_arrives_as_typed(argument):
    override = parsed(argument)
    assert not override.is_sweep_override()
    assert override.value() == argument.partition("=")[2]


@pytest.mark.parametrize(
    ("argument", "values"),
    [
        ("observations.key=Größe,Höhe", ["Größe", "Höhe"]),
        ("observations.path=a.npy,b.npy", ["a.npy", "b.npy"]),
        ("observations.key=choice(a,b)", ["a", "b"]),
        ("noise.std=0.1,0.2", [0.1, 0.2]),
    ],
)
def test_a_list_is_still_a_sweep(argument, values):
    assert [getattr(own, "text", own) for own in parsed(argument).sweep_iterator()] == values
