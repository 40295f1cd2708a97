"""Figures, the terminal summary and W&B."""

from typing import Any

# Journals refuse the Type 3 fonts that Matplotlib would put in a PDF.
TRUE_TYPE: Any = {"pdf.fonttype": 42}
