"""Every family that learns from labels, and each setting that gives one other code to run."""

from conceptserve_train._families import families_for

VARIANTS = {
    **{name: (name, {}) for name in families_for("labels")},
    "cbm-sequential-logit": ("cbm", {"training": "sequential", "bottleneck": "logit"}),
    "cbm-independent": ("cbm", {"training": "independent"}),
}
