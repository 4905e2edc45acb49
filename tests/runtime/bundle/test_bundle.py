import json
import shutil

import pytest

from conceptserve_runtime import ConceptError, ConceptModel
from conceptserve_runtime._bundle import Bundle, Manifest, read_bundle, write_bundle
from tests.support.bundles import make_bundle, picture

FILES = ["manifest.json", "encoder.onnx", "head.onnx", "selftest.npz"]


@pytest.fixture
def folder(image_bundle, tmp_path):
    return shutil.copytree(image_bundle, tmp_path / "bundle")


@pytest.mark.parametrize("name", FILES)
def test_a_cut_or_missing_file_is_named(folder, name):
    (folder / name).write_bytes((folder / name).read_bytes()[:-9])
    with pytest.raises(ConceptError, match=f"{name} is damaged"):
        ConceptModel(folder)
    (folder / name).unlink()
    with pytest.raises(ConceptError, match=name):
        ConceptModel(folder)


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"format_version": 99}, "Upgrade conceptserve"),
        ({"requires": ["time-travel"], "classes": 7}, "requires .*time-travel.* Upgrade"),
        ({"format_version": None}, "no valid `format_version`"),
        ({"classes": ["a", "b"]}, "gives 2 classes, and the graphs have 3"),
        ({"concepts": ["granularity"]}, "exactly one group"),
        ({"preprocessing": {"height": 9, "width": 9}}, "the input's shape"),
    ],
)
def test_a_manifest_that_does_not_fit_is_refused(folder, change, words):
    path = folder / "manifest.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | change))
    with pytest.raises(ConceptError, match=words):
        ConceptModel(folder)


def test_a_field_from_a_later_release_is_ignored(folder, image_bundle):
    path = folder / "manifest.json"
    fields = json.loads(path.read_text())
    fields["seasons"], fields["preprocessing"]["gamma"], fields["groups"][0]["help"] = (
        [1],
        2,
        "3",
    )
    path.write_text(json.dumps(fields))
    later, plain = (ConceptModel(each).predict(picture()) for each in (folder, image_bundle))
    assert later.probabilities == plain.probabilities


def test_a_new_field_is_written_only_where_it_is_used(image_bundle):
    class Later(Manifest):
        max_error: float | None = None

    now = read_bundle(image_bundle).manifest
    unused, used = Later(**now.model_dump()), Later(**now.model_dump(), max_error=0.1)
    assert (unused.to_json(), unused.digest) == (now.to_json(), now.digest)
    assert json.loads(used.to_json())["max_error"] == 0.1


@pytest.mark.parametrize("graph", ["encoder", "head"])
def test_a_graph_that_answers_differently_fails_the_self_test(folder, tmp_path, graph):
    ours, other = read_bundle(folder), read_bundle(make_bundle(tmp_path / "other", seed=5))
    files = {**ours.files, f"{graph}.onnx": other.files[f"{graph}.onnx"]}
    write_bundle(Bundle.seal(ours.manifest, files), folder)
    with pytest.raises(ConceptError, match=f"from the {graph} is off by"):
        ConceptModel(folder)


def test_the_model_id_follows_the_head_and_not_the_encoder(image_bundle):
    bundle = read_bundle(image_bundle)

    def id_with_another(name):
        return Bundle.seal(bundle.manifest, {**bundle.files, name: b"other"}).manifest.model_id

    assert id_with_another("encoder.onnx") == bundle.manifest.model_id
    assert id_with_another("head.onnx") != bundle.manifest.model_id


def test_a_folder_with_other_files_is_never_replaced(folder):
    (folder / "notes.txt").write_text("Mine.")
    with pytest.raises(ConceptError, match="left alone"):
        write_bundle(read_bundle(folder), folder)
    assert (folder / "notes.txt").exists()


def test_a_failed_write_leaves_the_old_bundle_and_nothing_else(folder, monkeypatch):
    def disk_full(descriptor):
        raise OSError("No space left on device")

    before = read_bundle(folder)
    monkeypatch.setattr("os.fsync", disk_full)
    with pytest.raises(OSError, match="No space"):
        make_bundle(folder, seed=5)
    assert read_bundle(folder) == before
    assert list(folder.parent.iterdir()) == [folder]
