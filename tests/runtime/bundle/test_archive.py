"""A bundle as one zip file."""

import random
import shutil
import zipfile

import pytest

from conceptserve_runtime import ConceptError, ConceptModel
from conceptserve_runtime._bundle import read_bundle, write_bundle
from tests.support.bundles import picture


@pytest.fixture
def archive(image_bundle, tmp_path):
    write_bundle(read_bundle(image_bundle), path := tmp_path / "cells.zip")
    return path


def test_a_zip_answers_as_its_folder_and_shares_its_states(archive, image_bundle):
    first = ConceptModel(image_bundle).predict(picture())
    model = ConceptModel(archive)
    assert model.predict(picture()).probabilities == first.probabilities
    assert model.intervene(first, {}).probabilities == first.probabilities


def test_a_folder_that_someone_zipped_opens(image_bundle, tmp_path):
    path = shutil.make_archive(tmp_path / "sent", "zip", image_bundle.parent, image_bundle.name)
    with zipfile.ZipFile(path, "a") as file:
        file.writestr("__MACOSX/cells/._manifest.json", b"\0")
    assert read_bundle(tmp_path / "sent.zip") == read_bundle(image_bundle)


def test_only_a_bundle_is_replaced(archive, tmp_path):
    bundle, before = read_bundle(archive), archive.read_bytes()
    write_bundle(bundle, archive)
    assert archive.read_bytes() == before
    with zipfile.ZipFile(archive, "a") as file:
        file.writestr("notes.txt", "Signed off.")
    with pytest.raises(ConceptError, match="holds more than a bundle"):
        write_bundle(bundle, archive)


def test_any_damage_is_refused_or_harmless(archive):
    whole, content, draw, refused = read_bundle(archive), archive.read_bytes(), random.Random(0), 0
    for _ in range(300):
        at = draw.randrange(len(content))
        rest = draw.choice([b"", bytes([content[at] ^ 0xFF]) + content[at + 1 :]])
        archive.write_bytes(content[:at] + rest)
        try:
            assert read_bundle(archive) == whole
        except ConceptError:
            refused += 1
    assert refused > 250


def test_a_file_that_unpacks_beyond_the_limit_is_refused(tmp_path):
    with zipfile.ZipFile(path := tmp_path / "large.zip", "w", zipfile.ZIP_DEFLATED) as file:
        file.writestr("manifest.json", b" " * (2**26 + 1))
    with pytest.raises(ConceptError, match="over 64 MiB"):
        read_bundle(path)
