"""The panels of the W&B workspace."""

from typing import Any

import wandb_workspaces.reports.v2 as panels
from wandb_workspaces.workspaces import Section, Workspace


class _ScatterPlot(panels.ScatterPlot):
    """A scatter plot whose setting may have a flat key with dots, as the runs' settings do.

    W&B addresses such a key as `model.latent_dim.value`. Its library would take the dots for
    nesting and ask for `model.value.latent_dim`, which no run has.
    """

    def _to_model(self) -> Any:
        model = super()._to_model()
        if isinstance(self.x, panels.Config):
            model.config.x_axis = f"config:{self.x.name}.value"
        return model


def workspace(entity: str, project: str, key: str) -> Workspace:
    """Results against the setting `key`. Nothing is sent until it is saved."""

    def against(x: panels.Config | panels.SummaryMetric, *names: str) -> list[panels.ScatterPlot]:
        return [_ScatterPlot(title=y, x=x, y=panels.SummaryMetric(y)) for y in names]

    swept, seconds = panels.Config(key), panels.SummaryMetric("timings.inference")
    figures = ("reconstructions", "baselines", "calibration")
    curves = ("validation_elbo", "validation_psnr")
    sections: dict[str, list] = {
        f"Against {key}": against(swept, "psnr", "ssim", "log_evidence"),
        "Coverage": against(swept, "coverage", "interval_score", "rhat_max"),
        "Quality against time": against(seconds, "psnr"),
        "Images": [panels.MediaBrowser(media_keys=[f"figures/{name}"]) for name in figures],
        "Training": [panels.LinePlot(x="train/step", y=[f"train/{name}"]) for name in curves],
    }
    opened = [Section(name=name, panels=own, is_open=True) for name, own in sections.items()]
    return Workspace(entity=entity, project=project, name="latentinv", sections=opened)
