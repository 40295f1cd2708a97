"""Why the problem needs regularising: the singular values, and what noise does through them."""

from typing import Any

import torch

from latentinv import baselines
from latentinv.app.job import Job
from latentinv.inference.scoring import simulate
from latentinv.reporting.canvas import limits
from latentinv.reporting.comparison_figures import side_by_side
from latentinv.reporting.curves import Panel, curves


def run(job: Job) -> dict[str, Any]:
    """No value range is used here, since clipping would hide the blow-up."""
    truth, operator = job.truth[:1], job.operator
    y = simulate(truth, operator, job.noise, job.config.seed)
    problem = baselines.Problem(y, operator, job.noise)
    ((_, system),) = problem.systems()
    values, measured, _ = system.singular_values(system.data)
    order = torch.arange(1, values.shape[1] + 1)
    chosen, naive = baselines.tikhonov(problem, "morozov"), baselines.minimum_norm(problem)
    assert chosen.parameter is not None
    morozov = float(chosen.parameter)
    weights = (morozov * torch.logspace(-6, 3, 37)).tolist()
    fit = system.fitter(lambda x: x)
    images = problem.images(fit(system.data, torch.tensor(weights)[:, None])).split(1)

    def error(image: torch.Tensor) -> float:
        return float((image - truth).norm() / truth.norm())

    errors = [error(image) for image in images]
    best = errors.index(min(errors))
    picard = {
        "singular value": (order, values[0]),
        "|u'y|": (order, measured[0].abs(), "."),
        "|u'y| / singular value": (order, (measured / values)[0].abs(), "."),
    }
    figure = curves(
        Panel(
            "Singular values",
            "Index",
            "Over the largest",
            {"": (order, values[0] / values.max())},
            "y",
        ),
        Panel("Picard plot", "Index", "In units of the noise", picard, "y", level=1),
        Panel(
            "Tikhonov regularisation",
            "Weight",
            "Relative error",
            {"error": (weights, errors)},
            "xy",
            {"Morozov's choice": morozov},
        ),
    )
    job.figures.save(figure, "ill_posedness")
    columns = {"Truth": truth, "Minimum norm": naive.mean, "Morozov": chosen.mean}
    columns |= {"Best weight": images[best], "Too strong": images[-1]}
    job.figures.save(side_by_side(columns, limits(truth)), "solutions")
    found = {
        "condition_number": float(values.max() / values.min()),
        "minimum_norm_error": error(naive.mean),
        "morozov": {"weight": morozov, "error": error(chosen.mean)},
        "best": {"weight": weights[best], "error": errors[best]},
        "weights": weights,
        "errors": errors,
        "singular_values": values[0].tolist(),
    }
    return {"ill_posedness": found, "warnings": chosen.warnings}
