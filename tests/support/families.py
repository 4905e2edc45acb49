"""Every family, and each setting that gives one other code to run."""

from conceptserve_train._families._registry import FAMILIES

VARIANTS = {
    **{name: (name, {}) for name in FAMILIES},
    "cbm-sequential-logit": ("cbm", {"training": "sequential", "bottleneck": "logit"}),
    "cbm-independent": ("cbm", {"training": "independent"}),
}
