import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from conceptserve_dataio import read_data, read_data_for
from conceptserve_runtime import ConceptError

SPLITS = ("train", "val", "test")


def numbers_in(data, split):
    try:
        return {int(path.stem) for path in data.split(split).images}
    except ConceptError:
        return set()


def test_a_drawn_split_is_stratified(folder_with):
    rows = [f"{n}.png,{'rare' if n < 20 else 'usual'},1" for n in range(220)]
    data = read_data(folder_with("image,label,c", *rows))
    sizes = [(len(data.split(s)), (data.split(s).labels == 0).sum()) for s in SPLITS]
    assert sizes == [(154, 14), (33, 3), (33, 3)]


def test_missing_validation_rows_come_from_training_alone(folder_with):
    rows = [f"{n}.png,{'ab'[n % 2]},{'Test' if n < 10 else 'train'},1" for n in range(50)]
    data = read_data(folder_with("image,label,split,c", *rows))
    assert numbers_in(data, "test") == set(range(10))
    assert len(data.split("val")) == 6


def test_no_option_and_no_row_order_changes_the_split(folder_with):
    rows = [f"{n}.png,{'ab'[n % 2]},P{n // 3},{n % 2},{n}" for n in range(60)]
    folder = folder_with("image,label,subject,c,x", *rows)
    data = read_data(folder, ignore=["x"])
    expected = numbers_in(data, "test")

    reversed_folder = folder_with("image,label,subject,c,x", *reversed(rows))
    assert expected
    assert numbers_in(read_data_for(reversed_folder, data.schema), "test") == expected
    assert numbers_in(read_data(folder, concepts=["c"], ignore=["subject"]), "test") == expected
    assert set(read_data(folder, features=["x"]).split("test").features[:, 0]) == expected


def test_the_draw_never_changes_between_releases(folder_with):
    # Another draw would test an existing model on images that it was trained on.
    rows = [f"{n}.png,{'ab'[n % 2]},1" for n in range(20)]
    assert numbers_in(read_data(folder_with("image,label,c", *rows)), "test") == {3, 10, 14, 17}


@settings(derandomize=True, deadline=None, max_examples=40)
@given(st.lists(st.tuples(st.sampled_from("abc"), st.integers(0, 15)), max_size=60))
def test_each_row_and_each_subject_is_in_exactly_one_split(folder_with, drawn):
    samples = [("a", 0), ("b", 1), *drawn]
    rows = [f"{n}.png,{label},{subject},1" for n, (label, subject) in enumerate(samples)]
    data = read_data(folder_with("image,label,subject,c", *rows))

    splits = [numbers_in(data, split) for split in SPLITS]
    subjects = [subject for split in splits for subject in {samples[n][1] for n in split}]
    assert splits[0]
    assert sorted(n for split in splits for n in split) == list(range(len(samples)))
    assert len(subjects) == len(set(subjects))


def test_an_empty_or_unknown_split_is_refused(folder_with):
    data = read_data(folder_with("image,label,split,c", "0.png,a,train,1", "1.png,b,valid,0"))
    assert len(data.split("all")) == 2
    with pytest.raises(ConceptError, match=r"no rows in the test split \(train: 1, val: 1"):
        data.split("test")
    with pytest.raises(ConceptError, match="not 'holdout'"):
        data.split("holdout")
