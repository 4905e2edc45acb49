"""Each task and each input, served: the answers are those of the same bundle in this process."""

import asyncio
import shutil
import threading
from collections import Counter
from dataclasses import asdict
from functools import cache

import grpc
import numpy as np
import pytest

from conceptserve import AsyncClient, ConceptServeError
from conceptserve.v1 import concept_service_pb2 as pb
from conceptserve_runtime import ConceptModel
from conceptserve_runtime._decision import Engine
from tests.support.inputs import CHANNELS, MAX_TOKENS, NOTE, RATE, signal_of, write_wfdb
from tests.support.kinds import NAMES, built, given
from tests.support.servers import server_in_loop
from tests.support.tasks import FINDINGS, GRADES, ROW

CORRECTIONS = {
    "grade": {"dark": True},
    "number": {"pressure": 71, "big": False},
    "multi-label": {"dark": True},
    "measured": {"pressure": "250 mmHg"},
    "text": {"fever": False},
    "signal": {"burst": False},
    "graph": {"red": False},
    "image-row": {"spot": False},
}
EXACT = ("label", "decision", "labels", "truncated", "mode", "refer_reasons", "out_of_range")
CLOSE = ("probabilities", "concepts", "value", "interval", "trust", "shift_score")


@cache
def local(name):
    return ConceptModel(built(name).bundle, threads=1)


def assert_same(served, expected):
    for field in EXACT:
        assert getattr(served, field) == getattr(expected, field), field
    for field in CLOSE:
        assert getattr(served, field) == pytest.approx(getattr(expected, field), abs=1e-4), field


@pytest.mark.parametrize("name", NAMES)
def test_every_way_to_ask_gives_the_answer_of_this_process(client, every_kind, name):
    inputs, corrections = given(name), CORRECTIONS[name]
    first = local(name).predict(**inputs)
    corrected = local(name).intervene(first, corrections, explain=True, suggest=True)
    assert corrected.probabilities != pytest.approx(first.probabilities)

    async def ask():
        async with AsyncClient(every_kind.address) as other, other.stream() as stream:
            named = await other.predict(**inputs, model=name)  # Later replies are packed.
            streamed = await stream.predict(**inputs, model=name)
            together = [stream.intervene(streamed, corrections) for _ in range(4)]
            return [named, streamed], await asyncio.gather(*together)

    lists = {
        {"text": "texts", "features": "features"}.get(n, "inputs"): [inputs[n]] for n in inputs
    }
    firsts, seconds = asyncio.run(ask())
    for served in (*firsts, *client.predict_batch(**lists, model=name)):
        assert_same(served, first)
    advised = client.intervene(first.state, corrections, explain=True, suggest=True)
    at_once = client.predict(**inputs, model=name, corrections=corrections)
    for served in (*seconds, advised, at_once):
        assert_same(served, corrected)
    assert [each.group for each in advised.suggestions] == [e.group for e in corrected.suggestions]
    ours, theirs = (asdict(each.explanation)["classes"] for each in (advised, corrected))
    assert list(ours) == list(theirs)
    for subject, parts in theirs.items():
        assert ours[subject]["contributions"] == pytest.approx(parts["contributions"], abs=1e-3)


def test_a_reply_has_the_fields_of_its_task(client, every_kind):
    number = client.predict(features=ROW, model="number", corrections={"pressure": 250})
    assert number.interval[0] < number.value < number.interval[1]
    assert (number.concepts["pressure"], number.out_of_range) == (250, ("pressure",))
    several = client.predict(features=ROW, model="multi-label", corrections={"dark": True})
    assert {"cyst", "mass"} <= {*several.labels}
    assert (several.value, several.interval, number.labels) == (None, None, ())

    for x0 in np.linspace(0, 1, 5):
        client.predict(features=ROW | {"x0": x0}, model="number")
    counted = [s for s in every_kind.samples() if s.name == "conceptserve_predictions_total"]
    labels = {each.labels["label"] for each in counted if each.labels["model"] == "number"}
    assert labels
    assert labels <= {*local("number").schema.classes}


def test_each_label_given_is_counted_and_the_input_once(client, every_kind):
    def counts():
        names = "conceptserve_predictions_total", "conceptserve_inputs_total"
        own = (s for s in every_kind.samples() if s.labels.get("model") == "multi-label")
        return Counter({s.labels.get("label", "inputs"): s.value for s in own if s.name in names})

    before = counts()
    for seen in (True, False):
        stated = {"big": seen, "dark": seen, "high": False}
        client.predict(features=ROW, model="multi-label", corrections=stated)
    assert counts() - before == {"cyst": 1, "mass": 1, "none": 1, "inputs": 2}


def test_a_model_says_what_it_takes_and_gives(client):
    models = {each.name: each for each in client.list_models()}
    assert [models[name].task for name in NAMES] == [*NAMES[:3], *["class"] * 5]
    assert models["grade"].classes == GRADES
    assert tuple(models["multi-label"].thresholds) == FINDINGS
    pressure = models["measured"].measured["pressure"]
    assert (pressure.min, pressure.max, pressure.unit) == (0, 300, "mmHg")
    assert 40 < pressure.lowest < 120 < pressure.highest < 200
    assert models["text"].text == (MAX_TOKENS, 100_000)
    assert models["signal"].signal == (CHANNELS, ("mV",) * 3, RATE, 4, 16 << 20)
    assert models["graph"].graph == (2, 1, False, ("red", "weight"), 2000, 10_000, 8 << 20)
    both = models["image-row"]
    assert (both.image_size, both.feature_names[0]) == ((16, 16), "age")
    assert (both.feature_ranges["age"].max, both.text, both.signal) == (130, None, None)


@pytest.mark.parametrize(
    ("name", "target", "is_reached"),
    [
        ("number", "<11", lambda answer: answer.value < 11),
        ("multi-label", "not cyst", lambda answer: "cyst" not in answer.labels),
    ],
)
def test_a_counterfactual_can_be_sent_back(client, name, target, is_reached):
    first = client.predict(features=ROW, model=name)
    found = client.counterfactual(first, target)
    expected = local(name).counterfactual(first.state, target).corrections
    assert found.corrections == pytest.approx(expected)
    assert not is_reached(first)
    assert is_reached(client.intervene(first, found.corrections))


def test_a_measured_value_is_remembered_in_its_unit(client):
    entry = client.remember(client.predict(features=ROW, model="measured"), {"pressure": 71})
    (recalled,) = client.predict(features=ROW, model="measured", recall=True).recalled
    assert (recalled.id, recalled.corrections) == (entry.id, {"pressure": 71})


def test_highlights_point_into_the_text_as_it_was_sent(client):
    text = f"😷😷  {NOTE}"
    answer = client.predict(text=text, model="text", heat_maps=True)
    concepts, _ = maps = answer.heat_maps
    start, end = maps.spans[np.argmax(concepts["fever"][0])]
    assert (text[start:end], answer.truncated) == ("fever", False)
    long = client.predict(text=NOTE * 9, model="text")
    assert long.truncated
    assert client.intervene(long, {}).truncated


def test_a_signal_is_taken_in_every_form(client, tmp_path):
    signal = signal_of(1, 0)
    header = write_wfdb(tmp_path / "a", signal)
    expected = client.predict(signal=header, model="signal")
    both = {each.name: each.read_bytes() for each in (header, header.with_suffix(".dat"))}
    for form in (header, header.with_suffix(".dat"), str(header.with_suffix(""))):
        assert_same(client.predict(form, model="signal"), expected)
    assert_same(client.predict(signal=both, model="signal"), expected)

    # At twice the rate, in microvolts, with the channels the other way round.
    other = 1000 * signal_of(1, 0, rate=2 * RATE)[:, ::-1]
    described = {"rate": 2 * RATE, "channels": CHANNELS[::-1], "unit": "uV"}
    np.savetxt(tmp_path / "a.csv", other, delimiter=",")
    np.save(tmp_path / "plain.npy", signal)
    for keywords in (
        {"signal": other, **described},
        {"signal": other.T.astype(">f4"), **described},
        {"image": tmp_path / "a.csv", **described},
        {"image": tmp_path / "plain.npy"},
        {"image": signal},
        {"image": signal.T.astype(">f4")},
    ):
        answer = client.predict(**keywords, model="signal")
        assert_same(answer, local("signal").predict(**keywords))
        assert answer.concepts == pytest.approx(expected.concepts, abs=0.05)

    (stretches,) = client.predict(header, model="signal", heat_maps=True).heat_maps.concepts[
        "burst"
    ]
    assert np.argmax(stretches) / len(stretches) > 0.7


def test_a_header_cannot_have_a_file_of_another_folder_sent(client, tmp_path):
    header = write_wfdb(tmp_path / "secret", signal_of(0, 0))
    (inner := tmp_path / "inner").mkdir()
    for name in ("../secret.dat", str(tmp_path / "secret.dat")):
        (inner / "a.hea").write_text(header.read_text().replace("secret.dat", name))
        with pytest.raises(ConceptServeError, match=r"secret\.dat") as raised:
            client.predict(inner / "a.hea", model="signal")
        assert raised.value.reason == "SIGNAL_FILE_MISSING"
    shutil.copy(tmp_path / "secret.dat", inner)
    assert client.predict(inner / "a.hea", model="signal").label == "well"


@pytest.mark.parametrize(
    ("name", "keywords", "reason"),
    [
        ("text", {"text": "a " * 50_001}, "TEXT_TOO_LARGE"),
        ("text", {"text": ""}, "EMPTY_TEXT"),
        ("text", {"text": "fever \udc80"}, "INVALID_TEXT"),
        ("text", {"text": NOTE, "features": ROW}, "WRONG_INPUT_KIND"),
        ("text", {"text": NOTE, "rate": 100}, "WRONG_INPUT_KIND"),
        ("text", {"image": b"fever"}, "WRONG_INPUT_KIND"),
        ("grade", {"text": NOTE}, "WRONG_INPUT_KIND"),
        ("image-row", {"image": np.zeros((9, 9), np.uint8)}, "WRONG_INPUT_KIND"),
        ("signal", {"image": np.zeros((400, 3, 3))}, "WRONG_INPUT_KIND"),
        ("signal", {"image": np.zeros((400, 3), bool)}, "WRONG_INPUT_KIND"),
        ("signal", {"signal": bytes(17 << 20)}, "SIGNAL_TOO_LARGE"),
        ("signal", {"signal": dict.fromkeys(map(str, range(513)), b"")}, "SIGNAL_TOO_LARGE"),
        ("signal", {"signal": np.zeros((399, 3)), "rate": 50}, "WRONG_LENGTH"),
        ("signal", {"signal": np.zeros((400, 2)), "channels": "I, V1"}, "MISSING_CHANNEL"),
        (
            "number",
            {"features": ROW, "corrections": {"pressure": True}},
            "INVALID_CORRECTION_VALUE",
        ),
    ],
)
def test_a_wrong_input_is_refused_by_name(client, name, keywords, reason):
    with pytest.raises(ConceptServeError) as raised:
        client.predict(**keywords, model=name)
    assert (raised.value.code, raised.value.reason) == (grpc.StatusCode.INVALID_ARGUMENT, reason)


@pytest.mark.parametrize("text", ["Lovely pasta", NOTE, f"{NOTE} " * 99])
def test_a_text_in_a_files_place_is_pointed_out_and_a_long_one_not_repeated(client, text):
    with pytest.raises(ConceptServeError, match="use `text=`") as raised:
        client.predict(text, model="text")
    assert len(raised.value.message) < 200


def test_an_item_of_a_batch_fails_alone(client):
    good, empty = client.predict_batch(texts=[NOTE, " "], model="text")
    assert (good.label, empty.reason) == (local("text").predict(text=NOTE).label, "EMPTY_TEXT")
    with pytest.raises(ConceptServeError, match="equally long"):
        client.predict_batch([b"", b""], features=[ROW], model="image-row")
    one = {"model": "grade", "features": ROW}
    request = pb.BatchPredictRequest(requests=[one | {"row": ROW}, one])
    twice, once = client._stub.BatchPredict(request).results
    assert (twice.error.field, once.predict.prediction.model) == ("row", "grade")


def test_a_signal_is_decoded_off_the_event_loop():
    engine, threads = Engine(built("signal").bundle, "cpu", 1), []
    prepare = engine.prepare
    engine.prepare = lambda **parts: threads.append(threading.current_thread()) or prepare(**parts)

    async def scenario():
        async with server_in_loop(engine) as (client, _):
            await client.predict(**given("signal"))

    asyncio.run(scenario())
    assert [thread.name.partition("_")[0] for thread in threads] == ["decoder"]
