"""One recording in each format and spelling, and what is refused. No model is needed."""

import io
import pickle
import struct
from pathlib import Path

import edfio
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from conceptserve_runtime import ConceptError
from conceptserve_runtime._bundle import SignalFormat
from conceptserve_runtime._inputs import (
    MAX_PIXELS,
    MAX_SIGNAL_BYTES,
    Recording,
    SignalInput,
    fit_format,
    read_channels,
)
from tests.support.inputs import CHANNELS, RATE, SAMPLES, signal_of, write_wfdb
from tests.support.tools import SHARED

KIND = SignalInput(SignalFormat(channels=CHANNELS, units=("mV",) * 3, rate=RATE, samples=SAMPLES))
SIGNAL = signal_of(1, 1).round(3)
TIME = np.arange(SAMPLES) / RATE
ECG = SHARED / "data/ecg/records"


def prepared(content, kind=KIND, **said):
    return kind.prepare(Recording.of(content, **said), None, MAX_PIXELS, None).array.T


def refusal(content, **said):
    with pytest.raises(ConceptError) as raised:
        prepared(content, **said)
    return f"{raised.value.reason}: {raised.value.message}"


def table(header, columns=SIGNAL, delimiter=",", decimal=".", end="\n", encoding="utf-8"):
    rows = [delimiter.join(f"{v:.6g}".replace(".", decimal) for v in row) for row in columns]
    return end.join([*header, *rows, ""]).encode(encoding)


def edf(signal=SIGNAL, names=CHANNELS, unit="mV", rate=RATE, kind=edfio.Edf):
    channel = edfio.EdfSignal if kind is edfio.Edf else edfio.BdfSignal
    signals = [
        channel(values, rate, label=name, physical_dimension=unit)
        for name, values in zip(names, signal.T, strict=True)
    ]
    kind(signals, annotations=[edfio.EdfAnnotation(0, None, "ill")]).write(file := io.BytesIO())
    return file.getvalue()


def saved(save, *arrays, **named):
    save(file := io.BytesIO(), *arrays, **named)
    return file.getvalue()


TIMED = np.column_stack([TIME, SIGNAL])
COUNTED = np.column_stack([np.arange(SAMPLES), SIGNAL])
CLOCKED = "".join(f"'0:{t:06.3f}',{a},{b},{c}\n" for t, a, b, c in TIMED)
FILES = {
    "edf": edf(),
    "edf in uV, backwards": edf(1000 * SIGNAL[:, ::-1], ["ECG V1", "ECG II", "ECG I"], "uV"),
    "bdf": edf(kind=edfio.Bdf),
    "npy": saved(np.save, SIGNAL),
    "npy by channel": saved(np.save, SIGNAL.T.astype(">f4")),
    "npz": saved(np.savez, data=SIGNAL[:, ::-1] / 1000, fs=RATE, leads=CHANNELS[::-1], unit="V"),
    "csv": table(["I,II,V1"]),
    "csv with no header": table([]),
    "csv with spellings": table(['"Lead I", MLII ,lead_v1']),
    "csv with units": table(["t (ms),I (µV),II [uV],V1_uV"], 1000 * TIMED),
    "csv from Windows": table(["I (µV),II (µV),V1 (µV)"], 1000 * SIGNAL, encoding="cp1252"),
    "csv from Excel": table(["sep=;", "Zeit;I;II;V1"], TIMED, ";", ",", "\r\n", "utf-8-sig"),
    "tsv in UTF-16": table(["time\tI\tII\tV1"], TIMED, "\t", encoding="utf-16"),
    "csv with a title": table(["Ward 3", "rate,100", "", "# checked", "I,II,V1"]),
    "csv from rdsamp": f"'Elapsed time','i','ii','v1'\n'hh:mm:ss.mmm','mV','mV','mV'\n{CLOCKED}",
    "csv from pandas": table([",I,II,V1"], COUNTED),
    "csv from pandas with no names": table([",0,1,2"], COUNTED),
    "csv from R": table(['"I","II","V1"'], COUNTED),
    "csv from NumPy": saved(np.savetxt, SIGNAL, header="I II V1"),
    "csv with a row of units": table(["t,I,II,V1", "(s),(mV),(mV),(mV)"], TIMED),
    "csv with empty rows below": table(["I,II,V1"]) + b",,\n\n,,\n",
    "csv with another channel": table(["I,II,V1,resp"], np.c_[SIGNAL, TIME * np.nan]),
}


@pytest.mark.parametrize("name", FILES)
def test_a_recording_is_the_same_however_it_was_saved(name):
    content = FILES[name]
    content = content.encode() if isinstance(content, str) else content
    np.testing.assert_allclose(prepared(content), SIGNAL, atol=1e-4)


@pytest.mark.parametrize(("unit", "factor"), [("mV", 1), ("µV", 1000), ("V", 0.001)])
def test_a_wfdb_record_is_read_in_its_unit_by_any_of_its_names(tmp_path, unit, factor):
    header = write_wfdb(tmp_path / "r", factor * SIGNAL, unit=unit, gain=1000 / factor)
    for path in (header, header.with_suffix(".dat"), header.with_suffix("")):
        np.testing.assert_allclose(prepared(path), SIGNAL, atol=1e-6)


@pytest.mark.parametrize("rate", [50, 128, 360, 1000])
def test_another_rate_is_resampled(rate):
    signal, expected = signal_of(1, 1, rate=rate), signal_of(1, 1)
    timed = table(["time,I,II,V1"], np.c_[(np.arange(len(signal)) / rate).round(3), signal])
    for result in (prepared(edf(signal, rate=rate)), prepared(timed), prepared(signal, rate=rate)):
        np.testing.assert_allclose(result[10:-10], expected[10:-10], atol=0.01)


def test_whole_numbers_between_commas_are_not_decimals():
    counts = (1000 * np.abs(SIGNAL)).round() + 10
    np.testing.assert_allclose(prepared(table([], counts)), counts)


def test_what_the_caller_says_fills_in_for_the_file_and_may_not_contradict_it():
    said = {"channels": ["v1", "II", "I"], "unit": "uV"}
    np.testing.assert_allclose(prepared(1000 * SIGNAL[:, ::-1], **said), SIGNAL, atol=1e-6)
    assert "says that its rate is 100 Hz, and not 500" in refusal(edf(), rate=500)
    assert "says that its unit is 'mV'" in refusal(edf(), unit="uV")
    assert "2 names were given" in refusal(SIGNAL, channels=["I", "II"])
    assert "says that 'V1' is its channel 3, and not 1" in refusal(edf(), channels="V1,II,I")
    renamed = prepared(table(["ch1,ch2,ch3"], SIGNAL[:, ::-1]), channels="V1; II; I")
    np.testing.assert_allclose(renamed, SIGNAL, atol=1e-6)
    assert "INVALID_RATE" in refusal(SIGNAL, rate=float("nan"))


def with_gap(at):
    signal = SIGNAL.copy()
    signal[at] = np.nan
    return signal


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        (table(["I,III,V1"]), "MISSING_CHANNEL: The recording lacks the channel(s) ['II']"),
        (table(["I,-II,V1"]), "lacks the channel(s) ['II']"),
        (table(["Lead I,i,II,V1"], TIMED), "has the channel 'I' twice"),
        (SIGNAL[:, :2], "has 2 channel(s), and the model takes 3"),
        (edf(unit="mmHg"), "UNKNOWN_UNIT: The recording gives the channel 'I' in 'mmHg'"),
        (edf(SIGNAL[:300]), "WRONG_LENGTH: The recording lasts 3 s"),
        (np.tile(SIGNAL, (2, 1)), "has 800 samples, and the model takes 400 at 100 Hz"),
        (with_gap((150, 1)), "the channel 'II' has no number in 1 sample(s)"),
        (table(["I,II,V1"], with_gap((0, 0))).replace(b"nan", b""), "SIGNAL_GAP"),
        (table(["time,I,II,V1"], np.delete(TIMED, 200, 0)), "its time goes from 1.99 s to 2.01"),
        (table(["I,II,V1"]).rsplit(b",", 1)[0], "SIGNAL_TRUNCATED"),
        (table(["I,II,V1", "1,1,1", ",,"]), "the first being sample 2"),
        (table(["I,II,V1", "#N/A,1,1"]), "the first being sample 1"),
        (table(["time,I,II,V1"], 1000 * TIMED), "name that column `time (ms)`"),
        (table([], np.ones((3, 600))), "a column for each channel"),
        (edf()[:-100], "holds 3 of the 4 data records"),
        (edf()[:300], "SIGNAL_TRUNCATED"),
        (saved(np.save, SIGNAL)[:-8], "SIGNAL_TRUNCATED"),
        (saved(np.save, np.zeros((3, 400, 2))), "must be an array of real numbers"),
        (saved(np.savez, a=SIGNAL, b=SIGNAL), "no array named `signal`"),
        (b"", "is not WFDB, EDF, NumPy, or a CSV"),
        (b"\x89PNG\r\n\x1a\n", "SIGNAL_UNREADABLE"),
        (7, "WRONG_INPUT_KIND"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_recording_is_refused_with_its_cause(content, expected):
    assert expected in refusal(content)


def test_a_wfdb_record_that_lacks_data_is_refused(tmp_path):
    header = write_wfdb(tmp_path / "r", SIGNAL)
    data = header.with_suffix(".dat")
    content = data.read_bytes()
    data.write_bytes(struct.pack("<h", -32768) + content[2:])
    assert "SIGNAL_GAP" in refusal(header)
    data.write_bytes(content[:-600])
    assert "'r.dat' holds 300 of the 400 samples" in refusal(header)
    assert "lacks the WFDB header" in refusal(Recording((("r.dat", content),)))
    data.unlink()
    assert "SIGNAL_FILE_MISSING: The recording lacks the file 'r.dat'" in refusal(header)


def test_a_header_cannot_make_the_reader_open_a_file_that_was_not_sent(tmp_path, monkeypatch):
    header = write_wfdb(tmp_path / "r", SIGNAL).read_text()
    monkeypatch.chdir(tmp_path)
    for name in ("r.dat", str(tmp_path / "r.dat"), f"../{tmp_path.name}/r.dat"):
        sent = ("r.hea", header.replace("r.dat", name).encode())
        assert "SIGNAL_FILE_MISSING" in refusal(Recording((sent,)))
        assert not prepared(Recording((sent, ("r.dat", bytes(6 * SAMPLES))))).any()
    segments = Recording((("m.hea", b"m/1 3 100 400\nr 400\n"),))
    assert "in several segments" in refusal(segments)


def test_a_headers_comments_are_no_part_of_the_input(tmp_path):
    ill, well = (write_wfdb(tmp_path / c / "r", SIGNAL, comment=c) for c in ("ill", "well"))
    one, other = (KIND.prepare(Recording.read(path), None, 0, None) for path in (ill, well))
    assert one.digest == other.digest


class Touches:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


def test_nothing_is_unpickled(tmp_path):
    objects = np.array([Touches(tmp_path / "ran")])
    for content in (saved(np.save, objects), saved(np.savez, signal=objects)):
        assert "holds Python objects" in refusal(content)
    refusal(pickle.dumps(objects))
    assert not (tmp_path / "ran").exists()


def test_too_much_is_refused_by_its_size_or_its_header_alone():
    huge = b"(400, 3000000), }"
    npy = saved(np.save, SIGNAL).replace(b"(400, 3), }".ljust(len(huge)), huge)
    wfdb = Recording((("r.hea", b"r 1 100 999999999\nr.dat 16\n"), ("r.dat", b"")))
    promising = edf()[:236] + b"99999999" + edf()[244:]
    packed = saved(np.savez_compressed, signal=np.zeros((3, 2_000_000), np.int8))
    for content in (bytes(MAX_SIGNAL_BYTES + 1), npy, wfdb, promising, packed):
        assert refusal(content).startswith("SIGNAL_TOO_LARGE")


@settings(max_examples=150)
@given(st.sampled_from(["edf", "npy", "npz", "csv from Excel"]), st.integers(0, 1300), st.binary())
def test_a_damaged_file_gives_a_signal_or_a_refusal(name, at, noise):
    try:
        signal = prepared(FILES[name][:at] + noise + FILES[name][at + len(noise) :])
    except ConceptError:
        return
    assert signal.shape == SIGNAL.shape
    assert np.isfinite(signal).all()


def test_the_format_is_what_most_training_recordings_have():
    odd = edf(signal_of(0, 0, rate=200), ["Lead II", "Lead I", "resp"], "uV", 200)
    recordings = [read_channels(Recording.of(content)) for content in (odd, edf(), edf())]
    fitted = fit_format(recordings)
    assert (set(fitted.channels), set(fitted.units)) == (set(CHANNELS), {"mV"})
    assert (fitted.rate, fitted.samples) == (RATE, SAMPLES)


def test_the_picture_has_time_across_its_whole_width():
    spike = np.zeros((SAMPLES, 3))
    spike[300, 0] = 1
    picture = KIND.preview(KIND.prepare(Recording.of(spike), None, 0, None)).pixels
    inked = np.flatnonzero(picture[40, :, 0] < 100)
    assert inked.mean() / picture.shape[1] == pytest.approx(0.75, abs=0.01)


@pytest.mark.skipif(not ECG.is_dir(), reason="the LUDB records are not on this machine")
def test_a_real_record_is_read_as_its_library_reads_it():
    import wfdb

    kind = SignalInput(fit_format([read_channels(Recording.read(ECG / "1.hea"))]))
    expected = wfdb.rdrecord(str(ECG / "1")).p_signal
    np.testing.assert_allclose(prepared(ECG / "1.hea", kind), expected, atol=1e-6)
