"""From an expert's confirmed cases at the desk to a better model in service."""

import csv
import json
import re
from functools import partial

import numpy as np
import pytest
from playwright.sync_api import expect

from conceptserve import Client
from tests.support.browsers import KEYS, keys_file
from tests.support.pictures import saved
from tests.support.servers import http_rpc, server_process, wait_until

pytestmark = pytest.mark.slow

LABELS = ("none", "one", "both")
# Which wrong class a model gives to a stain that it never saw depends on the CPU that trained it.
NOT_BOTH = re.compile("^(none|one)$")
PIXELS = "c => [...c.getContext('2d').getImageData(0, 0, c.width, c.height).data]"


def from_new_site(random, red, blue):
    """As `image_folder`'s squares, but this site's stain shows red as green."""
    pixels = random.integers(0, 60, (40, 36, 3)) + np.array([0, 80 + 110 * red, 150 * blue])
    return saved(pixels.astype(np.uint8))


def held_out_folder(folder, random):
    folder.mkdir()
    rows = [["image", "label", "split", "red", "blue"]]
    for at in range(20):
        red, blue = at % 2, at // 2 % 2
        (folder / f"{at}.png").write_bytes(from_new_site(random, red, blue))
        rows.append([f"{at}.png", LABELS[red + blue], "test", red, blue])
    with (folder / "labels.csv").open("w", newline="") as file:
        csv.writer(file).writerows(rows)
    return folder


def test_confirmed_cases_become_a_better_model_at_the_same_desk(
    desk, image_data, image_run, run_command, tmp_path
):
    def command(*arguments):
        finished = run_command(*arguments)
        assert finished.code == 0, finished.err
        return finished.out

    random, store = np.random.default_rng(5), ("--cases", f"sqlite:///{tmp_path}/cases.db")
    versions = tmp_path / "models" / "squares"
    command("export", image_run.path, "--out", versions / "1", "--precision", "fp32")
    settings = {"api_keys_file": keys_file(tmp_path), "shadow_share": 1, "poll_seconds": 0.2}
    with server_process(versions.parent, *store, http_port=0, **settings) as served:
        desk.open(served.http_url, "anna")
        truth = {f"{at:02}.png": LABELS[1 + at % 2] for at in range(16)}
        desk.add({name: from_new_site(random, 1, at % 2) for at, name in enumerate(truth)})
        desk.wait_for()
        for done, name in enumerate(desk.ids.all_inner_texts(), start=1):
            desk.wait_for(name)
            desk.value("red: yes").click()
            desk["labels"].get_by_role("button", name=re.compile(f"^{truth[name]}")).click()
            desk.press("c")
            expect(desk["progress-text"]).to_have_text(f"{done} of 16 confirmed")
        desk.add({"unseen.png": (unseen := from_new_site(random, 1, 1))})
        desk.wait_for("unseen.png")
        expect(desk["decision"]).to_have_text(NOT_BOTH)

        new, run, candidate = tmp_path / "new", tmp_path / "run", tmp_path / "candidate"
        command("cases", "export", *store, "--out", new)
        with (new / "labels.csv").open(newline="") as file:
            rows = list(csv.DictReader(file))
        assert {row["subject"]: row["label"] for row in rows} == truth
        assert {(row["red"], row["blue"]) for row in rows} == {("yes", "")}
        command("train", image_data, new, "--from", image_run.path, "--out", run)
        command("export", run, "--out", candidate, "--precision", "fp32")
        held_out = held_out_folder(tmp_path / "held-out", random)
        compared = json.loads(command("diff", versions / "1", candidate, held_out, "--json"))
        assert compared["old_accuracy"] <= 0.75 < 0.9 <= compared["new_accuracy"]

        candidate.rename(versions / "2.shadow")
        wait_until(lambda: served.metric("conceptserve_model_versions", state="shadow"))
        desk.add({"shadowed.png": from_new_site(random, 1, 1)})
        desk.wait_for("shadowed.png")
        expect(desk["decision"]).to_have_text(NOT_BOTH)
        desk["labels"].get_by_role("button", name=re.compile("^both")).click()
        desk.press("c")
        desk.wait_for("unseen.png")
        report = json.loads(wait_until(lambda: command("cases", "shadow", *store, "--json")))
        assert (report["confirmed"], report["live_accuracy"], report["accuracy"]) == (1, 0, 1)

        (versions / "2.shadow").rename(versions / "2")
        describe = partial(http_rpc, served, "GetModel", key=KEYS["anna"])
        wait_until(lambda: describe().json["model"]["version"] == "2")
        desk.page.reload()
        desk.wait_for("unseen.png")
        expect(desk["model"]).to_have_text("squares, version 2")
        expect(desk["decision"]).to_have_text("both")
        expect(desk["progress-text"]).to_have_text("17 of 18 confirmed")

        desk.press("h")
        expect(desk["heat"]).to_have_accessible_name("Heat map of both")
        desk["heat-of"].select_option(label="red")
        expect(desk["heat"]).to_have_accessible_name("Heat map of red")
        with Client(served.address, api_key=KEYS["anna"]) as client:
            answer = client.predict(unseen, heat_maps=True, explain=True)
        for name, added in answer.explanation.classes["both"].contributions.items():
            sentence = f"( probably)? present: speaks {'for' if added > 0 else 'against'} both"
            expect(desk["sentences"]).to_contain_text(re.compile(f"{name}{sentence}"))
        heat = np.array(answer.heat_maps.concepts["red"])
        drawn = np.reshape(desk["heat"].evaluate(PIXELS), (*heat.shape, 4))
        assert drawn[..., 3] == pytest.approx(150 * heat, abs=1)
