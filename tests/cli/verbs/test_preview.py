"""`conceptserve preview`, and that the server sees what it shows."""

import json

import numpy as np
import pytest
from PIL import Image

from conceptserve import ConceptServeError
from tests.support.pictures import COLOUR, GREY, dicom, saved
from tests.support.tools import SHARED

SAMPLES = SHARED / "images"
ENTRIES = json.loads((SAMPLES / "manifest.json").read_text())["files"] if SAMPLES.is_dir() else []
needs_samples = pytest.mark.skipif(not ENTRIES, reason="needs the files in ../shared/images")


def thumbnail(path):
    with Image.open(path) as image:
        return np.asarray(image.convert("RGB").resize((32, 32), Image.Resampling.BILINEAR), int)


@pytest.mark.slow
@needs_samples
@pytest.mark.parametrize("entry", ENTRIES, ids=lambda entry: entry["file"])
def test_every_sample_gives_what_its_manifest_states(
    entry, run_command, image_bundle, server, client, tmp_path
):
    file, out = SAMPLES / entry["file"], tmp_path / "seen.png"
    result = run_command("preview", file, "--out", out, "--bundle", image_bundle)
    if entry["expect"] == "error":
        with pytest.raises(ConceptServeError) as caught:
            client.predict(file)
        assert (result.code, out.exists()) == (1, False)
        assert caught.value.code.name == "INVALID_ARGUMENT"
        assert caught.value.message in result.err
        assert ("`frame`" in result.err) == ("asks for a frame" in entry["note"])
        assert "CANARY" not in result.err + server.log_file.read_text()
        return
    assert client.predict(file).concepts == pytest.approx(client.predict(out).concepts, abs=1e-5)
    assert run_command("preview", file, "--out", out).code == 0
    assert np.abs(thumbnail(out) - thumbnail(SAMPLES / entry["expect"])).mean() < 8


def test_a_frame_is_chosen_alike_in_preview_predict_and_the_client(
    run_command, server, client, tmp_path
):
    scan, out = tmp_path / "scan", tmp_path / "seen.png"
    scan.write_bytes(dicom([255 - GREY, GREY]))
    expected = pytest.approx(client.predict(saved(GREY)).concepts, abs=1e-5)

    assert run_command("preview", scan, "--out", out, "--frame", 1).code == 0
    printed = run_command("predict", scan, "--address", server.address, "--frame", 1, "--json")

    np.testing.assert_array_equal(Image.open(out).convert("L"), GREY)
    assert json.loads(printed.out)["concepts"] == expected
    assert client.predict(scan, frame=1).concepts == expected


def test_the_server_reads_raw_pixels_as_their_file(client):
    expected = pytest.approx(client.predict(saved(COLOUR)).concepts, abs=1e-5)
    assert client.predict(COLOUR).concepts == expected
    assert client.predict(COLOUR.astype(np.uint16) * 257).concepts == expected


def test_preview_never_overwrites_its_input(run_command, table_bundle, tmp_path):
    (file := tmp_path / "a.png").write_bytes(content := saved(GREY))
    assert run_command("preview", file, "--out", file).code == 1
    assert file.read_bytes() == content
    no_images = run_command("preview", file, "--out", tmp_path / "b.png", "--bundle", table_bundle)
    assert "features" in no_images.err
