"""Save a W&B workspace for a project's sweeps: metrics against a swept key, coverage and images."""

import argparse
import os

from latentinv.errors import InputError
from latentinv.reporting.tracking import has_account


def main() -> None:
    parser = argparse.ArgumentParser("latentinv-workspace", description=__doc__)
    parser.add_argument("entity")
    parser.add_argument("--project", default="latentinv")
    parser.add_argument("--key", default="model.latent_dim", help="the swept setting")
    args = parser.parse_args()
    os.environ.setdefault("WANDB_ERROR_REPORTING", "false")
    try:
        from latentinv.reporting.workspace import workspace
    except ImportError:
        raise InputError("this command needs `pip install wandb-workspaces`") from None
    if not has_account():
        raise InputError("saving a workspace needs a W&B account; run `wandb login` first")
    print(workspace(args.entity, args.project, args.key).save().url)
