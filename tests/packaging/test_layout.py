"""The shape of the source: small folders, which are entered through their `__init__.py`."""

from collections import Counter

import grimp
import pytest

from tests.support.import_contracts import PrivateModules
from tests.support.tools import ROOT


def test_no_folder_has_more_than_fifteen_modules():
    modules = Counter(file.parent for file in ROOT.glob("*/conceptserve*/**/*.py"))
    assert len(modules) > 40
    assert {folder: count for folder, count in modules.items() if count > 15} == {}


@pytest.mark.parametrize(
    ("importer", "imported", "is_allowed"),
    [
        ("b._verbs._train", "a._folder", True),
        ("a._folder._other", "a._folder._module", True),
        ("b._verbs._train", "a._folder._module", False),
        ("a._neighbour._module", "a._folder._module", False),
        ("b._verbs._train", "a._loose", False),
    ],
)
def test_the_import_contract_refuses_a_private_module(importer, imported, is_allowed):
    graph = grimp.ImportGraph()
    for module in ("a", "a._folder", "a._folder._module", "a._loose"):
        graph.add_module(module)
    graph.add_import(importer=importer, imported=imported)
    contract = PrivateModules("private", {"root_packages": ["a", "b"]}, {})
    assert contract.check(graph, verbose=False).kept is is_allowed
