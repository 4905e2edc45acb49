"""`conceptserve adapt`."""

from conceptserve_cli._common import Bundle, BundleOut, Data, Encoding


def adapt_command(bundle: Bundle, data: Data, out: BundleOut, encoding: Encoding = None) -> None:
    """Fit a bundle to a new site, from a few dozen of its confirmed cases.

    DATA needs labels, and no concepts. The backbone is not trained.
    """
    from conceptserve_export import adapt

    adapted = adapt(bundle, data, out, encoding=encoding)
    print(adapted)
    heed = " Heed the WARNING above." if adapted.warnings else ""
    print(f"Wrote {adapted.path}.{heed}")
    print(f"To check the training site, run: conceptserve diff {bundle} {adapted.path} ITS_DATA")
