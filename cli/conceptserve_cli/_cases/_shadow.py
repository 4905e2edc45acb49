"""Puts a shadow's counts as shares, and says what they show."""

from typing import Any

from scipy.stats import binomtest

from conceptserve_server._cases import ShadowReport

_SIGNIFICANCE = 0.05


def figures(report: ShadowReport) -> dict[str, Any]:
    """Returns the report as `--json` prints it. An accuracy is None until a case is confirmed."""
    better, worse = _wins(report)
    inputs, confirmed = report.inputs, report.confirmed
    found = {
        "model": report.model,
        "version": report.version,
        "digest": report.digest,
        "live_version": report.live_version,
        "inputs": inputs,
        "agreement": report.agreed / inputs,
        "referred": report.referred / inputs,
        "live_referred": report.live_referred / inputs,
        "confirmed": confirmed,
        "accuracy": report.right / confirmed if confirmed else None,
        "live_accuracy": report.live_right / confirmed if confirmed else None,
        "only_shadow_right": report.right - report.both_right,
        "only_live_right": report.live_right - report.both_right,
        # The sign test, which for classes is McNemar's exact test.
        "p_value": float(binomtest(better, better + worse).pvalue) if better + worse else 1.0,
    }
    if report.estimated:
        found["mean_error"] = report.error / report.estimated
        found["live_mean_error"] = report.live_error / report.estimated
        found |= {"shadow_nearer": better, "live_nearer": worse}
    return found


def _wins(report: ShadowReport) -> tuple[int, int]:
    """The confirmed cases in which the shadow did better, and those in which the live one did."""
    if report.estimated:
        return report.nearer, report.live_nearer
    return report.right - report.both_right, report.live_right - report.both_right


def as_text(report: ShadowReport) -> str:
    """Returns the report for a person, with its conclusion first."""
    found = figures(report)
    better, worse = _wins(report)
    if not report.confirmed:
        verdict = "None of its cases is confirmed yet, so its accuracy is not known."
    elif found["p_value"] >= _SIGNIFICANCE:
        verdict = "The confirmed cases do not show that either is more accurate."
    else:
        verdict = f"The shadow is {'more' if better > worse else 'less'} accurate."
    lines = [
        f"{report.model}: version {report.version} in shadow, beside version {report.live_version}",
        f"  {verdict}",
        f"  Same decision: {found['agreement']:.1%} of {report.inputs:,} cases",
        f"  Referred:      {found['referred']:.1%} (live: {found['live_referred']:.1%})",
    ]
    wins = f"{better:,} (live: {worse:,}); p = {found['p_value']:.2g}"
    if report.estimated:
        lines += [
            f"  Mean error:    {found['mean_error']:.4g} (live: {found['live_mean_error']:.4g}) "
            f"over {report.estimated:,} confirmed cases",
            f"  Nearer:        {wins}",
        ]
    elif report.confirmed:
        lines += [
            f"  Accuracy:      {found['accuracy']:.1%} (live: {found['live_accuracy']:.1%}) "
            f"of {report.confirmed:,} confirmed cases",
            f"  Right alone:   {wins}",
        ]
    return "\n".join(lines)
