"""Save a W&B workspace for a project's sweeps: metrics against a swept key, coverage and images."""

import argparse
import os

from latentinv.errors import InputError, described

# A run has no value for a group itself. It logs the choice, as in `operator.name`.
GROUPS = ("dataset", "model", "prior", "operator", "noise", "observations", "sampler", "experiment")


def main() -> None:
    parser = argparse.ArgumentParser("latentinv-workspace", description=__doc__)
    parser.add_argument("entity")
    parser.add_argument("--project", default="latentinv")
    parser.add_argument("--key", default="model.latent_dim", help="the swept setting or group")
    args = parser.parse_args()
    key = f"{args.key}.name" if args.key in GROUPS else args.key
    # The command exists to talk to the server, whatever mode the runs are logged in.
    os.environ["WANDB_MODE"] = "online"
    from latentinv.reporting.wandb_process import has_account

    try:
        from latentinv.reporting.workspace import workspace
    except ImportError:
        raise InputError("this command needs `pip install wandb-workspaces`") from None
    if not has_account():
        raise InputError("saving a workspace needs a W&B account; run `wandb login` first")
    view = workspace(args.entity, args.project, key)
    try:
        print(view.save().url)
    except Exception as error:
        raise InputError(f"W&B did not save the workspace: {described(error)}") from None
