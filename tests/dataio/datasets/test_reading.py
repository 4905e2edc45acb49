import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from conceptserve_dataio import read_data, read_data_for
from conceptserve_runtime import ConceptError
from conceptserve_runtime._bundle._preprocessing import Preprocessing
from conceptserve_runtime._inputs._row import RowInput
from tests.support.tools import SHARED

SHARED_DATA = SHARED / "data"
BIRDS = (
    "image,label,split,flies,wing::red,wing::blue,beak",
    "a.png,tit,train,yes,1,1,nil",
    "b.png,emu,val,No,0,,NA",
    "c.png,tit,test,,0,1.0,",
    "d.png,emu,train,no,0,0,none",
)
PATIENTS = ("label,age,smokes,ward,fever", "ill,61.5,yes,north,1", "well,30,no,east,0")
FEATURES = ["age", "smokes", "ward"]


def refusal(read, *arguments, **options):
    with pytest.raises(ConceptError) as caught:
        read(*arguments, **options)
    return caught.value


def test_columns_become_concepts_and_groups(folder_with):
    data = read_data(folder_with(*BIRDS))

    assert data.schema.classes == ("emu", "tit")
    assert data.labels.tolist() == [1, 0, 1, 0]
    assert [(g.name, g.concepts, g.exclusive) for g in data.schema.groups] == [
        ("flies", ("flies",), False),
        ("wing", ("wing::red", "wing::blue"), False),
        ("beak", ("beak::NA", "beak::nil", "beak::none"), True),
    ]


def test_only_an_empty_cell_is_unknown(folder_with):
    nan = np.nan
    np.testing.assert_array_equal(
        read_data(folder_with(*BIRDS)).concepts,
        [[1, 1, 1, 0, 1, 0], [0, 0, nan, 1, 0, 0], [nan, 0, 1, nan, nan, nan], [0, 0, 0, 0, 0, 1]],
    )


@pytest.mark.parametrize(
    ("delimiter", "encoding"), [(";", "utf-8-sig"), ("\t", "utf-16"), (" , ", "utf-8")]
)
def test_a_spreadsheets_export_reads_like_the_clean_file(folder_with, delimiter, encoding):
    lines = [line.replace(",", delimiter).replace("label", "Label") + "\r" for line in BIRDS]
    data = read_data(folder_with("", *lines, "", encoding=encoding))
    clean = read_data(folder_with(*BIRDS))
    assert data.schema == clean.schema
    np.testing.assert_array_equal(data.concepts, clean.concepts)


def test_a_long_table_keeps_every_row_apart(folder_with):
    rows = [f"{n}.png,{'ab'[n % 2]},{n % 3 == 0}" for n in range(5000)]
    data = read_data(folder_with("image,label,third", *rows))
    assert [path.stem for path in data.images] == [str(n) for n in range(5000)]
    np.testing.assert_array_equal(data.concepts[:, 0], np.arange(5000) % 3 == 0)


@pytest.mark.parametrize(
    ("wanted", "concepts", "exclusive"),
    [
        (["wing::blue", "flies"], ("flies", "wing::blue"), []),
        (["wing"], ("wing::red", "wing::blue"), []),
        (["beak"], ("beak::NA", "beak::nil", "beak::none"), ["beak"]),
        (["beak::nil", "beak::none"], ("beak::nil", "beak::none"), []),
    ],
)
def test_a_list_or_a_file_chooses_concepts(folder_with, wanted, concepts, exclusive):
    folder = folder_with(*BIRDS)
    (folder / "list.txt").write_text("\r\n".join(wanted) + "\r\n\r\n")
    whole = read_data(folder)

    for choice in (wanted, folder / "list.txt"):
        data = read_data(folder, concepts=choice)
        assert data.schema.concepts == concepts
        assert [group.name for group in data.schema.groups if group.exclusive] == exclusive
        columns = [whole.schema.concept_index[name] for name in concepts]
        np.testing.assert_array_equal(data.concepts, whole.concepts[:, columns])


def test_a_misspelt_name_gets_a_suggestion(folder_with):
    folder = folder_with(*BIRDS)
    assert "'beak::nil'?" in refusal(read_data, folder, concepts=["beak::nill"]).message
    assert "'flies'?" in refusal(read_data, folder, ignore=["flys"]).message


@pytest.mark.parametrize(
    ("name", "cell", "reason"),
    [
        ("slide", lambda n: f"S-{n}", "ID_LIKE_COLUMN"),
        ("number", lambda n: n, "ID_LIKE_COLUMN"),
        ("patient_id", lambda n: n // 5, "ID_LIKE_COLUMN"),
        ("weight", lambda n: n / 7, "GRADED_CONCEPT"),
        ("notes", lambda n: "", "EMPTY_COLUMN"),
    ],
)
def test_a_column_that_is_no_concept_must_be_ignored(folder_with, name, cell, reason):
    rows = [f"{n}.png,{'ab'[n % 2]},{n % 3},{cell(n)}" for n in range(20)]
    folder = folder_with(f"image,label,grade,{name}", *rows)

    error = refusal(read_data, folder)
    assert error.reason == reason
    assert f"--ignore '{name}'" in error.message
    assert read_data(folder, ignore=[name]).schema.concepts == ("grade::0", "grade::1", "grade::2")


@pytest.mark.parametrize(
    ("lines", "expected"),
    [
        (["image,label,c", "a,cat,1", "b,cat;dog,0"], "row 3, column 'label': 'cat;dog' names sev"),
        (["image,label,c", "a,cat,1", "b,dog,1", 'c,"cat, dog",0'], "--task multi-label"),
        (["image,label_a,label_b,c", "a,1,1,1"], "--task multi-label"),
        (["image,label,c", "a,1,1", "b,0.25,0"], "--task number"),
        (["image,label,c", "a,x,1", "b,x,0"], "two or more classes"),
        (["image,label,c", "a,x,1", "", "b,,0"], "row 4, column 'label': the cell is empty"),
        (["image,label,c", "a,x,1", ",y,0"], "row 3, column 'image'"),
        (["image,label,g::m", "a,x,1", "b,y,2"], "row 3, column 'g::m': '2' is not 0, 1"),
        (["image,label,split,c", "a,x,train,1", "b,y,tset,0"], "row 3, column 'split'"),
        (["image,label,c", "a,x,1", "b,y"], "row 3 has 2 cells"),
        (["image,label,c,C", "a,x,1,1"], "2 columns are named 'c'"),
        (["image,label,", "a,x,1"], "column 3 has values but no name"),
        (["image,label,c", 'a,"x,1'], "not valid CSV"),
        (["image,lable,c", "a,x,1"], "Did you mean 'lable'?"),
        (["label,c", "x,1", "y,0"], "--features"),
        (["image,label", "a,x", "b,y"], "at least one concept"),
        (["image,label,c"], "at least one row"),
        ([], "at least one row"),
    ],
)
def test_a_bad_table_is_refused_with_its_cause(folder_with, lines, expected):
    assert expected in refusal(read_data, folder_with(*lines)).message


def test_a_comma_within_a_class_name_is_not_multi_label(folder_with):
    folder = folder_with("image,label,c", 'a,"Carcinoma, ductal",1', 'b,"Carcinoma, lobular",0')
    assert read_data(folder).schema.classes == ("Carcinoma, ductal", "Carcinoma, lobular")


def test_a_missing_table_is_named(tmp_path):
    assert "no labels.csv" in refusal(read_data, tmp_path).message
    assert refusal(read_data, tmp_path / "absent").code == "NOT_FOUND"


def test_features_are_the_row_that_the_server_builds(folder_with):
    data = read_data(folder_with(*PATIENTS), features=FEATURES)
    served = RowInput(data.feature_names).row({"age": 61.5, "smokes": True, "ward": "north"})

    assert data.feature_names == ("age", "smokes", "ward::east", "ward::north")
    assert data.schema.concepts == ("fever",)
    np.testing.assert_array_equal(data.load_inputs(None)[0], served)


@pytest.mark.parametrize("cell", ["?", "high", "inf"])
def test_other_text_among_measurements_is_refused(folder_with, cell):
    rows = [f"{'ab'[n % 2]},{n}.5,1" for n in range(20)]
    folder = folder_with("label,age,fever", *rows, f"a,{cell},0")
    assert "row 22, column 'age'" in refusal(read_data, folder, features=["age"]).message


def test_the_label_cannot_be_a_feature(folder_with):
    error = refusal(read_data, folder_with(*PATIENTS), features=["label"])
    assert error.reason == "INVALID_COLUMN_CHOICE"


def test_another_folder_is_read_in_the_models_order(folder_with):
    model = read_data(folder_with(*PATIENTS), features=FEATURES)
    other = folder_with("fever,note,ward,smokes,age,label", "0,x,east,no,30,well")

    data = read_data_for(other, model.schema, model.feature_names)

    assert data.labels.tolist() == [1]
    np.testing.assert_array_equal(data.features, model.features[1:])
    np.testing.assert_array_equal(data.concepts, model.concepts[1:])


@pytest.mark.parametrize(
    ("old", "new", "reason"),
    [
        ("tit", "owl", "UNKNOWN_CLASS"),
        ("nil", "long", "UNKNOWN_GROUP_MEMBER"),
        ("beak", "bill", "MISSING_COLUMN"),
        ("wing::red", "tail", "MISSING_COLUMN"),
    ],
)
def test_data_that_does_not_fit_the_model_is_refused(folder_with, old, new, reason):
    schema = read_data(folder_with(*BIRDS)).schema
    other = folder_with(*(line.replace(old, new) for line in BIRDS))
    assert refusal(read_data_for, other, schema).reason == reason


def test_images_load_in_order_and_a_bad_one_is_named(folder_with):
    folder = folder_with(*BIRDS)
    for shade, name in enumerate("abc"):
        Image.new("L", (5, 5), shade).save(folder / f"{name}.png")
    data, size = read_data(folder), Preprocessing(height=2, width=3)

    batches = list(data.take([2, 0, 1]).input_batches(size, 2))
    assert [batch[:, 0, 0, 0].tolist() for batch in batches] == [[2, 0], [1]]
    assert "d.png" in refusal(data.load_inputs, size).message
    (folder / "d.png").write_text("no picture")
    assert "d.png: The image cannot be decoded" in refusal(data.load_inputs, size).message


@settings(derandomize=True, deadline=None, max_examples=150)
@given(st.integers(0, 160), st.integers(0, 6), st.text(',;"\n\r\0 :01é', max_size=4))
def test_a_damaged_table_gives_data_or_a_clear_error(folder_with, start, length, inserted):
    text = "\n".join(BIRDS)
    folder = folder_with(text[:start] + inserted + text[start + length :])
    try:
        data = read_data(folder)
    except ConceptError as error:
        message = error.message
    else:
        assert data.concepts.shape == (len(data), len(data.schema.concepts))
        return
    assert "labels.csv" in message


@pytest.mark.skipif(not SHARED_DATA.is_dir(), reason="needs WBCAtt and CUB in ../shared/data")
def test_the_public_data_sets_have_their_published_shapes():
    cells = read_data(SHARED_DATA / "wbcatt")
    birds = read_data(SHARED_DATA / "cub", concepts=SHARED_DATA / "cub" / "incomplete.txt")

    assert (len(cells.split("train")), len(cells.schema.groups)) == (6169, 11)
    assert not np.isnan(cells.concepts).any()
    assert (len(birds.schema.concepts), len(birds.schema.groups)) == (22, 7)


def test_an_export_of_cases_may_have_concepts_that_no_expert_spoke_of(tmp_path):
    rows = "".join(f"{n},{'ab'[n % 2]},{n % 2},\n" for n in range(20))
    (tmp_path / "labels.csv").write_text(f"age,label,shock,coma\n{rows}")
    (tmp_path / "cases.csv").write_text("key\n")
    assert read_data(tmp_path, features=["age"]).schema.concepts == ("shock",)
