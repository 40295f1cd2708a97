"""The method `plot`, which priors of both families share."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class Plottable:
    def plot(self: Any, seed: int = 0) -> "Figure":
        """Images drawn from the prior, above its training curves if it has any.

        A notebook shows the Matplotlib figure. In a script, call its `savefig`.
        """
        # Figures belong to a higher layer, and Matplotlib is slow to import.
        from latentinv.reporting.prior_figures import prior_figure

        return prior_figure(self, seed)
