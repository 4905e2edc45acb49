"""`conceptserve analyze`."""

from typing import Annotated

from conceptserve_cli._common import Bundle, Data, Encoding, ReportOut, option


def analyze_command(
    bundle: Bundle,
    data: Data,
    out: ReportOut,
    split: Annotated[str, option("val|test", "Which rows to measure.")] = "test",
    limit: Annotated[int, option("N", "The most samples a split.", min=1)] = 1000,
    encoding: Encoding = None,
) -> None:
    """Audit a model: which concepts it depends on, and whether they are enough."""
    from conceptserve_studies._analyze import analyze, completeness_text
    from conceptserve_studies._compare import report_path

    analysis = analyze(bundle, data, report := report_path(out), split, limit, encoding)
    print(completeness_text(analysis))
    by_method = {"CaCE": analysis.cace, "TCAV": analysis.tcav, "CAR": analysis.car}
    for method, findings in by_method.items():
        concepts = list(dict.fromkeys(finding.concept for finding in findings))
        print(f"{method} finds {len(concepts)} concept(s). {', '.join(concepts[:5])}".strip())
    print(f"Wrote {report}.")
