"""Learning from few concept labels: estimates for the other rows, and which to label next."""

from ._filling import ConceptDraws, filled, scarce_concepts
from ._process import clues_of
from ._suggesting import rows_to_label
