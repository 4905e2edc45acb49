"""The import-linter contract that keeps the modules of a package, and of a folder, private."""

from importlinter import Contract, ContractCheck, output


class PrivateModules(Contract):
    """A subject folder is entered through its `__init__.py`, and a package through a folder."""

    def check(self, graph, verbose):
        ours = self.session_options["root_packages"]
        modules = [module for module in graph.modules if module.split(".")[0] in ours]
        trespasses = [
            f"{importer} -> {imported}"
            for imported in modules
            if (owner := _owner(graph, imported))
            for importer in graph.find_modules_that_directly_import(imported)
            if not f"{importer}.".startswith(f"{owner}.")
        ]
        return ContractCheck(kept=not trespasses, metadata={"trespasses": sorted(trespasses)})

    def render_broken_contract(self, check):
        for trespass in check.metadata["trespasses"]:
            output.print_error(trespass)


def _owner(graph, module):
    """The package or folder that alone may import the module; None if any may."""
    parts = module.split(".")
    if len(parts) == 1 or not parts[1].startswith("_"):
        return None
    if len(parts) > 2:
        return ".".join(parts[:2])
    return None if graph.find_children(module) else parts[0]
