"""An Optuna sampler that repeats the proposals of an earlier run of the same sweep."""

from contextlib import suppress
from pathlib import Path
from typing import Any

from optuna import Study
from optuna.distributions import BaseDistribution, CategoricalDistribution
from optuna.samplers import BaseSampler
from optuna.trial import FrozenTrial

from latentinv.results.nested import read_yaml

Space = dict[str, BaseDistribution]


class ResumingSampler(BaseSampler):
    """Gives a trial the values of the job that is in its folder already, if there is one.

    A finished job then returns its stored objective, and the study is rebuilt trial by trial.
    A seed alone would not do: once a trial that had failed succeeds, `sampler` proposes other
    values. It is asked all the same, so that its random numbers are not used twice.
    """

    def __init__(self, sampler: BaseSampler, folder: str) -> None:
        self.sampler, self.folder = sampler, Path(folder)
        # Jobs are numbered from zero, while a study in a database numbers its trials on.
        self.jobs: dict[int, int] = {}

    def infer_relative_search_space(self, study: Study, trial: FrozenTrial) -> Space:
        self.jobs.setdefault(trial.number, len(self.jobs))
        return self.sampler.infer_relative_search_space(study, trial)

    def sample_relative(
        self, study: Study, trial: FrozenTrial, search_space: Space
    ) -> dict[str, Any]:
        proposed = self.sampler.sample_relative(study, trial, search_space)
        return {
            name: self._earlier(trial, name, search_space[name], value)
            for name, value in proposed.items()
        }

    def sample_independent(
        self,
        study: Study,
        trial: FrozenTrial,
        param_name: str,
        param_distribution: BaseDistribution,
    ) -> Any:
        proposed = self.sampler.sample_independent(study, trial, param_name, param_distribution)
        return self._earlier(trial, param_name, param_distribution, proposed)

    def after_trial(self, *arguments: Any, **options: Any) -> None:
        self.sampler.after_trial(*arguments, **options)

    def _earlier(self, trial: FrozenTrial, name: str, values: Any, proposed: Any) -> Any:
        """What the trial's job had for `name` if that is among `values`, or else `proposed`."""
        file = self.folder / str(self.jobs[trial.number]) / ".hydra/overrides.yaml"
        with suppress(OSError, KeyError, ValueError):
            text = dict(override.partition("=")[::2] for override in read_yaml(file))[name]
            if isinstance(values, CategoricalDistribution):
                return {str(choice): choice for choice in values.choices}[text]
            if values.low <= float(text) <= values.high:
                return values.to_external_repr(float(text))
        return proposed
