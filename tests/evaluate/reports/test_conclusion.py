from tests.support.clinic import write_rows


def opening(run_command, *arguments):
    return " ".join(run_command("evaluate", *arguments).out.split("\n\n")[0].split())


def test_it_names_the_group_with_many_misses_and_not_one_with_a_single_case(
    clinic, tmp_path, run_command
):
    missed = [row for row, answer in clinic.tested if answer.decision == "survived"]
    found = [row for row, answer in clinic.tested if answer.decision == "died"]
    units = {"copd": missed[:26] + found[:4], "rare": missed[26:27], "usual": found[4:74]}
    rows = [row | {"label": "died", "unit": unit} for unit in units for row in units[unit]]
    write_rows(tmp_path / "labels.csv", rows)
    text = opening(run_command, clinic.bundle, tmp_path, "--by", "unit")

    assert text.startswith('It misses 27 of 101 "died" cases (26.7%).')
    assert 'set to find 90% of "died", and clearly FAILS' in text
    assert 'It misses most where unit is "copd": 26 of 30 (86.7%), against 26.7% overall.' in text
    assert 'where unit is "rare", 1 of 1 (100%, a small group)' in text


def test_with_no_case_of_the_class_it_says_so(clinic, tmp_path, run_command):
    write_rows(tmp_path / "labels.csv", [row | {"label": "survived"} for row in clinic.rows])
    text = opening(run_command, clinic.bundle, tmp_path, "--by", "site")
    assert text.startswith('This data has no "died" cases to miss.')
    assert "No group" not in text
