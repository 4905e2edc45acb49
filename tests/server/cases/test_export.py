"""`cases export` writes a data folder in which the model sees what it saw when it was served."""

import asyncio
import io
import math

import numpy as np
import pytest
from PIL import Image

from conceptserve import CANNOT_JUDGE, ConceptServeError
from conceptserve_dataio import read_data, read_data_for
from conceptserve_runtime._decision import Engine
from tests.support.bundles import FEATURES, ROW, SCHEMA, picture
from tests.support.servers import server_in_loop

NAN = math.nan


def serve(scenario, url, *bundles):
    async def run():
        async with server_in_loop(*map(Engine, bundles), cases=url) as (client, _):
            return await scenario(client)

    return asyncio.run(run())


def test_it_has_the_experts_word_on_confirmed_cases_only(
    image_bundle, cases_url, export, run_command
):
    said = {
        "=1+1": ("basophil", {"granularity": False, "cell_size": "big", "colour::red": 0.7}),
        'Ward 3/é, "B"': (
            "monocyte",
            {"cell_size::big": 0, "cell_size::small": 0, "colour::red": 1},
        ),
        "unsure": ("neutrophil", {"cell_size::big": False, "granularity": CANNOT_JUDGE}),
        "": ("monocyte", {}),
    }

    async def scenario(client):
        await client.predict(picture(9), case_id="never confirmed")
        for seed, (case_id, (label, corrections)) in [*enumerate(said.items())] * 2:
            first = await client.predict(picture(seed), case_id=case_id)
            await client.confirm(first, label=label, corrections=corrections)
        with pytest.raises(ConceptServeError, match="dissent"):
            await client.confirm(first, "basophil")

    serve(scenario, cases_url, image_bundle)
    out, rows = export(cases_url)
    data = read_data_for(out, SCHEMA)

    assert [row["subject"] for row in rows[:3]] == ["'=1+1", 'Ward 3/é, "B"', "unsure"]
    assert [path.read_bytes() for path in data.images] == [picture(seed) for seed in range(4)]
    assert len(list((out / "images").glob("*.png"))) == 4
    assert data.labels.tolist() == [0, 1, 2, 1]
    expected = [[0, 0, 0, 1, NAN, NAN], [NAN, 0, 1, 0, 1, NAN], [NAN] * 6, [NAN] * 6]
    np.testing.assert_array_equal(data.concepts, expected)
    origins = (out / "cases.csv").read_text().splitlines()
    assert [line.rpartition(",")[2] for line in origins[1:]] == [*["confirmed"] * 3, "disputed"]
    assert run_command("evaluate", image_bundle, out, "--split", "all").code == 0


def test_pixels_and_frames_are_read_as_they_were_served(image_bundle, tmp_path, export):
    random, url, engine = np.random.default_rng(0), str(tmp_path / "c.db"), Engine(image_bundle)
    arrays = [
        (random.uniform(0, 250, (9, 12, channels)) * scale).astype(dtype)
        for dtype, scale in (("uint8", 1), ("uint16", 16), ("int16", -9), ("float32", 0.004))
        for channels in (1, 3, 4)
    ]
    pages = [Image.open(io.BytesIO(picture(seed))) for seed in range(2)]
    pages[0].save(stack := io.BytesIO(), "TIFF", save_all=True, append_images=pages[1:])
    inputs = [*((each, None) for each in arrays), (stack.getvalue(), 0), (stack.getvalue(), 1)]

    async def scenario(client):
        for image, frame in inputs:
            await client.confirm(await client.predict(image, frame=frame))

    serve(scenario, url, image_bundle)
    out, rows = export(url)
    read = read_data_for(out, SCHEMA).load_inputs(engine.manifest.preprocessing)
    served = [engine.prepare(image, frame=frame).array for image, frame in inputs]
    np.testing.assert_array_equal(read, served)
    assert rows[-1]["subject"] == rows[-2]["subject"] != rows[-3]["subject"]


def test_rows_are_read_as_they_were_served(
    image_bundle, table_bundle, cases_url, export, run_command, tmp_path
):
    sent = [
        ROW,
        {"age": 1.234, "weight": "950", "ward::north": True, "ward::south": 0},
        {"age": -1e-7, "weight": "yes", "ward": " north "},
        ROW,  # Another patient, with the same values.
    ]

    async def scenario(client):
        await client.confirm(await client.predict(picture(), model="cells"))
        for at, row in enumerate(sent):
            first = await client.predict(features=row, model="patients", case_id=f"P{at}")
            said = {"granularity": at % 2, "colour::red": at % 2, "colour::blue": at // 2}
            said["cell_size"] = ("small", "big")[at % 2]
            await client.confirm(first, SCHEMA.classes[at % 2], said)

    serve(scenario, cases_url, image_bundle, table_bundle)
    command = "cases", "export", "--cases", cases_url, "--out"
    assert "Choose one with --model" in run_command(*command, tmp_path / "both").err
    out, rows = export(cases_url, "--model", "patients")

    served = [Engine(table_bundle).prepare(features=row).array for row in sent]
    np.testing.assert_array_equal(read_data_for(out, SCHEMA, FEATURES).features, served)
    assert [row["ward"] for row in rows] == ["south", "north", "north", "south"]
    assert read_data(out, features=["age", "weight", "ward"]).feature_names == FEATURES

    before = (out / "labels.csv").read_bytes()
    assert "already exists" in run_command(*command, out, "--model", "cells").err
    assert (out / "labels.csv").read_bytes() == before
    assert not [*tmp_path.glob("both"), *tmp_path.glob(".*")]


def test_a_store_that_is_missing_or_has_nothing_confirmed_is_an_error(
    image_bundle, run_command, tmp_path
):
    command = "cases", "export", "--cases", f"sqlite:///{tmp_path}/c.db", "--out", tmp_path / "out"
    assert "There is no case store" in run_command(*command).err
    assert not list(tmp_path.iterdir())
    serve(lambda client: client.predict(picture()), command[3], image_bundle)
    assert "no confirmed case" in run_command(*command).err
