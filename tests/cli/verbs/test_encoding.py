"""`--encoding`, on a table that Windows saved in central Europe."""

import json

import pytest

from tests.support.training import FEATURES

LABEL = "łagodny"


def test_every_verb_that_reads_a_table_takes_it(run_command):
    verbs = "analyze bench compare diff evaluate export import predict train wrap"
    for verb in (*verbs.split(), "data check"):
        assert "--encoding" in run_command(*verb.split(), "--help").out, verb


@pytest.mark.slow
def test_names_survive_from_training_to_an_answer(run_command, table_data, tmp_path):
    text = (table_data / "labels.csv").read_text().replace("\nc,", f"\n{LABEL},")
    (table := tmp_path / "labels.csv").write_text(text, encoding="cp1250")
    run, bundle, named = tmp_path / "run", tmp_path / "bundle", ("--encoding", "cp1250")
    inputs = ("--features", ",".join(FEATURES))

    results = [
        run_command("data", "check", tmp_path, *inputs, *named),
        run_command("train", tmp_path, "--out", run, "--epochs", 1, *inputs, *named),
        run_command("export", run, "--out", bundle),  # The run remembers it.
        run_command("evaluate", bundle, tmp_path, "--json", *named),
        run_command("predict", table, "--bundle", bundle, "--json", *named),
    ]
    assert [result.code for result in results] == [0] * 5
    assert LABEL in json.loads(results[-1].out.splitlines()[0])["probabilities"]
    assert "³agodny" in run_command("evaluate", bundle, tmp_path).err
