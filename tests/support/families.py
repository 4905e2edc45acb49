"""Every family that learns from labels, and each setting that gives one other code to run."""

from conceptserve_train._families import families_for

#: Those that give the labels of `table_folder`.
TABLE_RULES = {"c": "shape::tall", "b": "big and not shape::tall", "a": "otherwise"}

VARIANTS = {
    **{name: (name, {}) for name in families_for("labels")},
    "logic": ("logic", {"rules": TABLE_RULES}),
    "cbm-sequential-logit": ("cbm", {"training": "sequential", "bottleneck": "logit"}),
    "cbm-independent": ("cbm", {"training": "independent"}),
}
