"""`conceptserve analyze`."""

from conceptserve_cli._common import Bundle, Data, Encoding, ReportOut, optional


def analyze_command(
    bundle: Bundle,
    data: Data,
    out: ReportOut,
    split: str = optional("val|test", "Which rows to measure.", default="test"),
    limit: int = optional("N", "The most samples a split.", default=1000, min=1),
    encoding: Encoding = None,
) -> None:
    """Audit a model: which concepts it depends on, and whether they are enough."""
    from conceptserve_studies._analyze import analyze, conclusion
    from conceptserve_studies._compare import report_path

    analysis = analyze(bundle, data, report := report_path(out), split, limit, encoding)
    print(*conclusion(analysis), "", sep="\n")
    by_method = {"CaCE": analysis.cace, "TCAV": analysis.tcav, "CAR": analysis.car}
    for method, findings in by_method.items():
        concepts = list(dict.fromkeys(finding.concept for finding in findings))
        print(f"{method} finds {len(concepts)} concept(s). {', '.join(concepts)}".strip())
    print(f"Wrote {report}.")
