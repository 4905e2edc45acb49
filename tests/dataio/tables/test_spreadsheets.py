"""Tables as people and their programs really write them."""

import csv
import io

import numpy as np
import openpyxl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from conceptserve_dataio import read_data
from conceptserve_dataio._check._folder import check_data
from conceptserve_dataio._datasets._feature_rows import read_feature_rows
from conceptserve_dataio._tables._csv import csv_bytes
from conceptserve_runtime import ConceptError
from conceptserve_runtime._bundle._preprocessing import Preprocessing
from conceptserve_train._data._samples import folder_samples
from tests.support.pictures import GREY, dicom

ROWS = [
    ["label", "split", "age", "dose", "fever", "grade"],
    ["Éosinophile", "train", 61.5, 1234.5, 1, 1],
    ["Mono, large", "val", 30, 2.125, 0, 2],
    ["Mono, large", "train", -4.25, 1250, None, None],
    ["Éosinophile", "test", 7, 0.5, 1, 3],
]
FEATURES = ["age", "dose"]


def as_csv(rows, delimiter=",", ending="\n"):
    csv.writer(text := io.StringIO(), delimiter=delimiter, lineterminator=ending).writerows(rows)
    return text.getvalue()


def as_workbook(*sheets):
    book = openpyxl.Workbook()
    for rows in sheets:
        sheet = book.create_sheet()
        for row in rows:
            sheet.append(row)
    book.save(file := io.BytesIO())
    return file.getvalue()


def content_of(folder):
    data = read_data(folder, features=FEATURES)
    names = [name.casefold() for name in data.schema.concepts]
    arrays = (data.labels, data._splits, data.features, np.nan_to_num(data.concepts, nan=-1))
    return data.schema.classes, names, [array.tolist() for array in arrays]


@pytest.fixture(scope="module")
def clean(folder_with):
    return content_of(folder_with(as_csv(ROWS)))


@settings(derandomize=True, max_examples=80)
@given(
    delimiter=st.sampled_from(",;\t"),
    ending=st.sampled_from(["\n", "\r\n", "\r"]),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "cp1252"]),
    above=st.sampled_from([[], [["Study 4; labels, final"], []], [["label", "v2"], [""] * 6]]),
    spell=st.sampled_from([str, str.upper, " {} ".format]),
    number=st.sampled_from(["{}", "{:.2f}0", "{:,}"]),
    has_commas=st.booleans(),
    extra=st.sampled_from([[], [""]]),
)
def test_any_mix_of_habits_reads_like_the_clean_file(
    folder_with, clean, delimiter, ending, encoding, above, spell, number, has_commas, extra
):
    def typed(cell):
        if cell is None or isinstance(cell, str):
            return cell
        text = str(float(cell)) if cell in (0, 1, 2, 2.125, 3) else number.format(cell)
        return text.translate(str.maketrans(".,", ",.")) if has_commas else text

    header = [spell(name) for name in ROWS[0]]
    body = [[*map(typed, row), *extra] for row in ROWS[1:]]
    text = as_csv([*above, header, *body[:2], [], header, *body[2:]], delimiter, ending)
    assert content_of(folder_with(text, encoding=encoding)) == clean


def test_a_workbook_reads_like_the_clean_file(clean, tmp_path):
    truths = [[*row[:4], None if row[4] is None else bool(row[4]), row[5]] for row in ROWS[1:]]
    sheets = [["Notes"]], [["Study 4"], [], ROWS[0], *truths]
    (tmp_path / "Labels.xlsx").write_bytes(as_workbook(*sheets))
    assert content_of(tmp_path) == clean


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        (as_workbook(ROWS, ROWS), "Keep one"),
        (as_workbook([*ROWS, ["x", "val", 1, 1, "=1-1", 1]]), "formula in E6"),
        (as_workbook(ROWS)[:900], "damaged"),
        (b"\xd0\xcf\x11\xe0", ".xls"),
        (as_csv(ROWS).encode() + "É,val,1,1,1,1".encode("cp1252"), "line 6"),
        (b'label,age,dose,c\na,1,"1,234",1\nb,2,5,0', "row 2, column 'dose': '1,234' may"),
        (b"label,age,dose,c\na,1,1,yes\nb,2,5,no\nb,2,5,N/A", "row 4, column 'c': 'N/A'"),
        (b"label,age,dose,c\nill,1,1,1\nIll,2,5,0\nill,2,5,0", "row 3, column 'label': 'Ill'"),
        (b"label,age,dose,c\na,1.5,1,1\nb,2,5,0\nb,(3.5),5,0", "row 4, column 'age'"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_is_ambiguous_is_refused_with_its_place(content, expected, tmp_path):
    (tmp_path / "labels.csv").write_bytes(content)
    with pytest.raises(ConceptError, match=expected):
        read_data(tmp_path, features=FEATURES)


def test_rows_to_predict_for_are_read_as_training_read_them(tmp_path):
    (file := tmp_path / "rows").write_bytes(
        "Visit 2\n\nAGE ;Ward;x\n61,5;2;\nn/a;süd;".encode("cp1252")
    )
    assert read_feature_rows(file, ["age", "ward", "ward::2"]) == [
        {"age": 61.5, "ward": "2"},
        {"age": "n/a", "ward": "süd"},
    ]


@pytest.mark.parametrize(
    "content",
    [
        "Fever\r\ngrade :: 2\r\n".encode("utf-16"),
        b'concept;\n"fever";\n"grade::2";',
        b"# ours\nfever, grade::2",
        b"Chosen by the ward\n\nfever\ngrade::2",
        as_workbook([["Concept"], ["fever"], ["grade::2"]]),
    ],
    ids=["utf-16", "csv", "one line", "title", "workbook"],
)
def test_a_concept_list_may_come_from_any_editor(folder_with, content):
    folder = folder_with(as_csv(ROWS))
    (folder / "list").write_bytes(content)
    data = read_data(folder, concepts=folder / "list", features=FEATURES)
    assert data.schema.concepts == ("fever", "grade::2")


def test_a_slip_in_a_lists_first_line_is_not_a_title(folder_with):
    folder = folder_with(as_csv(ROWS))
    (folder / "list").write_text("fevre\n\ngrade\n")
    with pytest.raises(ConceptError, match=r"line 1: .*Did you mean 'fever'"):
        read_data(folder, concepts=folder / "list", features=FEATURES)


def test_windows_paths_find_their_files_unless_two_claim_one(folder_with):
    stated = [r".\Scans\A.PNG", r"C:\study\scans\b.png", r"D:\ill\c.png", r"D:\well\c.png"]
    folder = folder_with("image,label,c", *(f"{p},{n % 2},1" for n, p in enumerate(stated)))
    (folder / "scans").mkdir()
    for name in ("scans/a.png", "scans/b.png", "c.png"):
        (folder / name).touch()
    assert [path.is_file() for path in read_data(folder).images] == [True, True, False, False]


def test_the_frame_column_chooses_what_training_and_evaluation_see(folder_with):
    folder = folder_with("image,frame,label,c", "scan,1,a,1", "scan,0,b,0")
    (folder / "scan").write_bytes(dicom([0 * GREY, 0 * GREY + 9]))
    data, size = read_data(folder), Preprocessing(height=2, width=2)
    samples = [folder_samples(data.take([row]), size) for row in (0, 1)]

    assert data.schema.concepts == ("c",)
    assert data.load_inputs(size)[:, 0, 0, 0].tolist() == [9, 0]
    assert [one.read(0).max() for one in samples] == [9, 0]
    assert samples[0].inputs_key != samples[1].inputs_key


def test_written_text_is_no_formula_and_reads_back(folder_with):
    written = csv_bytes([["label", "age", "c"], ["=1*2", -1.5, 1], ["@home", 2, 0]]).decode()
    assert written.splitlines()[1:] == ["'=1*2,-1.5,1", "'@home,2,0"]
    assert read_data(folder_with(written), features=["age"]).schema.classes == ("=1*2", "@home")


@settings(derandomize=True, max_examples=150)
@given(
    whole=st.sampled_from(
        [as_csv(ROWS).encode(), as_csv(ROWS, ";").encode("utf-16"), as_workbook(ROWS)]
    ),
    changes=st.dictionaries(st.integers(0, 6000), st.sampled_from(b',;"\n\0\xff1.x '), max_size=4),
)
def test_damaged_bytes_give_data_or_an_error_that_check_lists_too(folder_with, whole, changes):
    content, folder = bytearray(whole), folder_with()
    for position, byte in changes.items():
        content[position % len(content)] = byte
    (folder / "labels.csv").write_bytes(content)
    problems = check_data(folder, features=FEATURES).problems
    try:
        data = read_data(folder, features=FEATURES)
    except ConceptError:
        assert problems
    else:
        assert not np.isinf(data.features).any()  # A damaged cell can become a missing value.
