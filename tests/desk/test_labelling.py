"""Working through suggested rows at the desk, and concepts that nobody has checked."""

import csv
import json
import shutil

import numpy as np
import pandas as pd
import pytest
from playwright.sync_api import expect

from conceptserve_dataio import read_data
from conceptserve_runtime._bundle import Bundle, read_bundle, write_bundle
from tests.support.servers import server_process
from tests.support.unlabelled import unlabelled_model, with_few_labels

pytestmark = pytest.mark.slow


def test_suggested_rows_are_labelled_at_the_desk_and_merged_by_either_road(
    desk, run_command, tmp_path
):
    def command(*arguments):
        finished = run_command(*arguments)
        assert finished.code == 0, finished.err
        return finished.out

    model, todo = unlabelled_model("labo"), tmp_path / "todo"
    data = with_few_labels(model.data, tmp_path / "data", 10, ["red"])
    rows = json.loads(
        command("data", "suggest", model.run, data, "--count", 3, "--out", todo, "--json")
    )["rows"]
    red = read_data(model.data).concepts[rows, 0]
    truth = dict(zip(pd.read_csv(todo / "labels.csv").case_id, red, strict=True))
    bundle = read_bundle(model.bundle)
    checks = {"concept_checks": {"red": 0.99, "the grain": 0.55}}
    write_bundle(
        Bundle.seal(bundle.manifest.model_copy(update=checks), bundle.files), tmp_path / "served"
    )

    store = ("--cases", f"sqlite:///{tmp_path}/cases.db")
    with server_process(tmp_path / "served", *store, http_port=0) as served:
        desk.open(served.http_url)["folder"].set_input_files(todo)
        desk.wait_for()
        expect(desk.page.locator("#groups .name")).to_have_text(
            ["red", "a blue square unchecked", "the grain weak"]
        )
        expect(desk["doubts"]).to_contain_text("never compared with a person's labels")
        desk.check_accessibility()
        for done, case_id in enumerate(desk.ids.all_inner_texts(), start=1):
            desk.wait_for(case_id)
            desk.value("red: yes" if truth[case_id] else "red: no").click()
            desk.wait_for(case_id)
            desk.press("c")
            expect(desk["progress-text"]).to_contain_text(f"{done} of 3")
        exported = desk.export()
    with (tmp_path / "desk.csv").open("w", newline="") as file:
        csv.writer(file).writerows([exported[0], *(row.values() for row in exported)])
    command("cases", "export", *store, "--out", tmp_path / "stored")

    for answers in ("desk.csv", "stored"):
        assert "3 row(s)" in command(
            "data", "merge", model.run, data, tmp_path / answers, "--out", tmp_path / "out"
        )
        merged, before = (read_data(folder).concepts for folder in (tmp_path / "out", data))
        before[rows, 0] = red
        np.testing.assert_array_equal(merged, before)
        shutil.rmtree(tmp_path / "out")
