"""`conceptserve analyze`."""

from conceptserve_cli._common import Bundle, Data, Encoding, ReportOut, optional


def analyze_command(
    bundle: Bundle,
    data: Data,
    out: ReportOut,
    split: str = optional("val|test", "Which rows to measure.", default="test"),
    limit: int = optional("N", "The most samples a split.", default=1000, min=1),
    ace_pictures: int = optional(
        "N", "Pictures of a class for ACE; 0 skips it.", default=10, min=0, max=200
    ),
    ace_classes: list[str] | None = optional(
        "CLASS", "For ACE. Repeatable. Default: the five commonest.", "--ace-class"
    ),
    pairs: str | None = optional(
        "COLUMN", "Rows with the same value there, and one concept changed, give CaCE."
    ),
    clusters: int | None = optional(
        "N",
        "A graph model's motifs (default: 10), or a GRU's states (default: as few as will do).",
        min=2,
        max=50,
    ),
    encoding: Encoding = None,
) -> None:
    """Audit a model: which concepts it depends on, and whether they are enough."""
    from conceptserve_studies._analyze import analyze, conclusion
    from conceptserve_studies._compare import report_path

    report = report_path(out)
    of_ace = ace_pictures, ace_classes or ()
    analysis = analyze(bundle, data, report, split, limit, encoding, *of_ace, pairs, clusters)
    print(*conclusion(analysis), "", sep="\n")
    by_method = {"Correcting": analysis.cace, "TCAV": analysis.tcav, "CAR": analysis.car}
    for method, findings in by_method.items():
        concepts = list(dict.fromkeys(finding.concept for finding in findings))
        print(f"{method} finds {len(concepts)} concept(s). {', '.join(concepts)}".strip())
    if analysis.paired_cace:
        print("CaCE, from paired inputs:")
    for each in analysis.paired_cace:
        print(
            f"  {each.concept}: {each.effects[each.most_raised]:+.2f} for {each.most_raised}, "
            f"over {each.pairs} pair(s). The change has a size of {each.size:.2f}, and that from a "
            f"correction {analysis.cace_size[each.concept]:.2f}."
        )
    if analysis.ace:
        classes = len({region.label for region in analysis.ace})
        print(f"ACE finds {len(analysis.ace)} recurring region(s) in {classes} class(es).")
    if motifs := analysis.motifs:
        print(
            f"GCExplainer finds {len(motifs.clusters)} motif(s). Their completeness is "
            f"{motifs.completeness:.2f}, and the commonest class has "
            f"{motifs.completeness_of_none:.2f}."
        )
    for neuron in analysis.neurons:
        print(f"  Neuron {neuron.number} ({neuron.score:.2f}): {neuron.formula}")
    if machine := analysis.state_machine:
        print(
            f"MEME's machine has {len(machine.states)} state(s), and agrees with the network on "
            f"{machine.agreement:.1%} of steps. Its commonest answer alone has "
            f"{machine.agreement_of_none:.1%}."
        )
        named = {state.number: f"{state.number} ({state.label})" for state in machine.states}
        for way in machine.transitions:
            print(f"  {named[way.source]} -> {named[way.target]}: {way.when}")
    print(f"Wrote {report}.")
