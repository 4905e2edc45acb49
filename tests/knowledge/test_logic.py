"""The family `logic`: a person's rules give the label, exactly, and teach the concepts."""

import csv
import itertools
import json
import logging

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from conceptserve import Client
from conceptserve_evaluate import evaluate
from conceptserve_export import export
from conceptserve_runtime import ConceptError, Schema
from conceptserve_train import TrainConfig, load_run, train
from conceptserve_train._families import CompiledRules, Logic
from tests.support.families import TABLE_RULES
from tests.support.servers import server_process
from tests.support.training import FEATURES, SHAPES

QUICK = {"features": FEATURES, "hidden_layers": (32,), "batch_size": 64, "learning_rate": 0.02}
RULES = "".join(f"{label}: {text}\n" for label, text in TABLE_RULES.items())
GROUPS = {"g": 3, "h": 5}
CONCEPTS = [*"abcd", *(f"{group}::{n}" for group, size in GROUPS.items() for n in range(size))]
SCHEMA = Schema.from_names(["x", "y", "z"], CONCEPTS, exclusive=GROUPS)

expressions = st.recursive(
    st.sampled_from(CONCEPTS),
    lambda inner: (
        inner.map("not {}".format)
        | st.tuples(inner, st.sampled_from(["and", "or"]), inner).map(" ".join)
        | inner.map("({})".format)
    ),
    max_leaves=12,
)


def written(folder, text, encoding="utf-8"):
    (path := folder / "rules.txt").write_bytes(text.encode(encoding))
    return path


def rewritten(source, folder, change):
    with (source / "labels.csv").open() as file:
        rows = [change(at, row) for at, row in enumerate(csv.DictReader(file))]
    folder.mkdir()
    with (folder / "labels.csv").open("w", newline="") as file:
        csv.writer(file).writerows([rows[0], *map(dict.values, rows)])
    return folder


def without(names):
    return lambda _, row: {name: cell for name, cell in row.items() if name not in names}


@settings(max_examples=40, derandomize=True)
@given(expressions, expressions)
def test_the_head_equals_adding_up_every_case(first, second):
    rules = {"x": first, "y": f"not ({first}) and ({second})", "z": "otherwise"}
    torch.manual_seed(0)
    try:
        family = Logic(SCHEMA, 6, Logic.Options(rules=rules)).eval()
    except ConceptError as error:
        assert "can never hold" in error.message  # noqa: PT017
        return
    with torch.no_grad():
        p, context = family.encode(3 * torch.randn(1, 6))
        mask, values = torch.zeros(2, 1, len(CONCEPTS))
        mask[0, [0, 1, 4, 5, 6]], values[0, [1, 5, 6]] = 1, torch.tensor([0.3, 0.4, 0.6])
        for corrected in (0 * mask, mask):
            outputs = family.head(p, context, corrected, values)
            q, expected = (
                dict(zip(CONCEPTS, outputs["concepts"][0].tolist(), strict=True)),
                [0, 0, 0],
            )
            for *bits, g, h in itertools.product(*[(0, 1)] * 4, range(3), range(5)):
                case = {
                    "g": np.eye(3)[g],
                    "h": np.eye(5)[h],
                    **dict(zip("abcd", bits, strict=True)),
                }
                weight = np.prod([q[c] if case[c] else 1 - q[c] for c in "abcd"])
                holds = [eval(_as_python(each), {}, case) for each in (first, second)]
                label = 0 if holds[0] else 1 if holds[1] else 2
                expected[label] += weight * q[f"g::{g}"] * q[f"h::{h}"]
            assert outputs["logits"][0].exp().tolist() == pytest.approx(expected, abs=1e-5)


def _as_python(expression):
    for name in CONCEPTS[4:]:
        expression = expression.replace(name, f"{name[0]}[{name[-1]}]")
    return expression


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a: big\nb: dark\nc: otherwise", r"line 2.*'b' overlaps.*line 1.*`big and dark`"),
        ("a: big\nb: not big and dark\n\nc: not (big or dark) and shape::flat",
         "gap.*`not big and not dark and shape::round`"),
        ("a: big\nb: not big", "can never give a class.*no line for the class 'c'"),
        ("a: big\nb: not big\nc: otherwise", "line 3: the other rules leave no case"),
        ("a: shape::flat and shape::tall", "line 1: the rule can never hold"),
        ("# Sizes\na: bigg", r"line 2: the data has no concept 'bigg'\. Did you mean 'big'"),
        ("a: shape::square", "line 1: the data has no concept 'shape::square'"),
        ("a: x0", "line 1: the data has no concept 'x0'"),
        ("a: big\nd: dark", "line 2: there is no class 'd'"),
        ("a: big\na: dark", "line 2: 'a' has a rule above"),
        ("a: big\nb: otherwise\nc: otherwise", "line 3: only one class can be"),
        ("a: (big or dark", r"line 1: .*closing '\)' is missing at the end"),
        ("a: big not dark", "line 1: `and` or `or` is missing before 'not'"),
        ("a: big & dark", "line 1: '&' in 'big & dark' is not understood"),
        ("big and dark", "line 1: 'big and dark' is not CLASS: EXPRESSION"),
        pytest.param("a: " + "(" * 5000, "nests more than 50 deep", id="deep"),
        pytest.param("a: big\n" * 200_000, "more than 1,000,000 bytes", id="long"),
        ("# Nothing yet", "is empty"),
    ],
)  # fmt: skip
def test_wrong_rules_are_refused_with_their_line(table_data, tmp_path, text, message):
    with pytest.raises(ConceptError, match=message):
        train(table_data, tmp_path / "run", TrainConfig(logic=written(tmp_path, text), **QUICK))
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize("count", [16, 24])
def test_rules_past_the_limit_are_refused(count):
    left, right = ([f"{side}{n}" for n in range(count)] for side in "lr")
    pairs = " or ".join(map("{} and {}".format, left, right))
    # The first line puts each concept far from its partner.
    rules = {"x": " and ".join(f"not {name}" for name in left + right), "y": pairs}
    with pytest.raises(ConceptError, match="the limit is 50,000 products"):
        CompiledRules(rules, Schema.from_names("xy", left + right))


def test_names_are_read_as_real_columns_spell_them():
    names = ["black and white", "black", "x-ray not done", "size::small (5 - 9 in)", "or", "white"]
    rule = 'Black  and WHITE and not(x-ray not done) and size :: small (5 - 9 in) and not "or"'
    schema = Schema.from_names("xy", names)
    family = Logic(schema, 1, Logic.Options(rules={"x": rule, "y": "otherwise"}))
    cases = torch.tensor(list(itertools.product((0.0, 1.0), repeat=6)))
    holds = family.circuit(cases, 1 - cases).argmax(dim=1) == 0
    assert holds.equal((cases[:, [0, 2, 3, 4]] == torch.tensor([1, 0, 1, 0])).all(dim=1))


@pytest.mark.parametrize(
    ("rule", "labelled", "example"),
    [
        ("a and not b or b and not a", [], {"a and not b", "not a and b"}),
        ("a and not b or b and not a", [0], None),
        ("a", [], None),
        ("a or b", [0], {"a and b", "a and not b"}),
    ],
)
def test_a_shortcut_is_two_cases_that_no_label_tells_apart(rule, labelled, example):
    found = CompiledRules({"x": rule, "y": "otherwise"}, SCHEMA).shortcut(labelled)
    assert (found and set(found[1:])) == example


@pytest.mark.parametrize("columns", ["absent", "empty", "one row", "few"])
def test_it_learns_concepts_from_the_classes_alone(table_data, tmp_path, caplog, columns):
    def change(at, row):
        if columns == "absent":
            return without({"big", "dark", "shape"})(at, row)
        is_labelled = at < {"empty": 0, "one row": 1, "few": 30}[columns]
        return row if is_labelled else row | dict.fromkeys(("big", "dark", "shape"), "")

    rules = "c: shape::tall\nb: big and (Shape::flat or shape::round)\na: otherwise"
    config = TrainConfig(logic=written(tmp_path, rules), epochs=8, **QUICK)
    with caplog.at_level(logging.WARNING):
        run = train(rewritten(table_data, tmp_path / "data", change), tmp_path / "run", config)

    schema = run._record.task
    assert ("reasoning shortcut" in caplog.text) == (columns != "few")
    assert schema.groups[schema.group_index["shape"]].exclusive
    rows = torch.tensor([[110_000, 0, 1, 0, 0], [100_000, 0, 1, 0, 0], [100_000, 0, 0, 0, 1.0]])
    p = run._network(rows)[0].round()
    assert p[:2, schema.concept_index["big"]].tolist() == [1, 0]
    assert p[:, schema.concept_index["shape::tall"]].tolist() == [0, 0, 1]


def test_one_network_reads_each_part(tmp_path):
    random = np.random.default_rng(0)
    digits = random.integers(0, 3, (900, 2))
    seen = np.eye(3)[digits].reshape(-1, 6) + 0.1 * random.standard_normal((900, 6))
    (data := tmp_path / "data").mkdir()
    table = np.column_stack([digits.sum(axis=1), seen])
    np.savetxt(data / "labels.csv", table, "%.3g", ",", header="label,u,v,w,x,y,z", comments="")
    ways = ([(a, total - a) for a in range(3) if 0 <= total - a < 3] for total in range(5))
    rules = {str(sum(w[0])): " or ".join(f"l::{a} and r::{b}" for a, b in w) for w in ways}
    settings = QUICK | {"features": tuple("uvwxyz"), "options": {"rules": rules, "parts": 2}}
    run = train(data, tmp_path / "run", TrainConfig(family="logic", epochs=6, **settings))

    p, index = (
        load_run(run.path)._network(torch.tensor(seen).float())[0],
        run._record.task.concept_index,
    )
    read = p[:, [[index[f"{side}::{n}"] for n in range(3)] for side in "lr"]].argmax(dim=2)
    assert (read.numpy() == digits).mean() > 0.99


def test_the_run_keeps_its_rules_and_notices_new_ones(table_data, tmp_path, caplog):
    typed = "\ufeff# Shapes\r\nC : Shape :: tall\r\n\r\n"
    typed += "b:\tbig AND\r\n  NOT shape::tall;\r\na: Otherwise"
    path, quick = written(tmp_path, typed, "utf-16-le"), QUICK | {"epochs": 1}
    run = train(table_data, tmp_path / "run", TrainConfig(logic=path, **quick))
    moved = TrainConfig(logic=path.rename(tmp_path / "moved.txt"), **quick)
    assert train(table_data, run.path, moved).metrics == run.metrics
    assert "WARNING" not in caplog.text

    moved.logic.write_text(RULES.replace("big", "dark"))
    with pytest.raises(ConceptError, match="a run with different rules"):
        train(table_data, run.path, moved)
    revised = train(
        table_data, tmp_path / "revised", moved.model_copy(update={"start_from": run.path})
    )
    assert "of 600 training rows, the rules exclude the row's class" in caplog.text
    moved.logic.unlink()
    same = train(table_data, tmp_path / "same", TrainConfig(start_from=run.path, epochs=1))

    assert load_run(revised.path)._network.family.options.rules["b"].startswith("dark")
    assert load_run(same.path)._network.family.options.rules["b"] == "big AND NOT shape::tall"


@pytest.mark.parametrize(
    ("choices", "message"),
    [
        ({"family": "logic"}, "needs --logic FILE"),
        ({"family": "cbm", "logic": "x"}, "'cbm' does not take --logic"),
        ({"family": "logic", "graph": "x"}, "'logic' does not take --graph"),
        ({"logic": "x", "graph": "x"}, "not both"),
        ({"logic": "absent.txt"}, "no file absent.txt"),
    ],
)
def test_flags_that_do_not_go_together(table_data, tmp_path, choices, message):
    with pytest.raises(ConceptError, match=message):
        train(table_data, tmp_path / "run", TrainConfig(**choices, **QUICK))


@pytest.fixture(scope="module")
def contrary(table_data, tmp_path_factory):
    """A bundle whose rules swap a and b against its data, and whose `dark` has no labels."""
    folder = tmp_path_factory.mktemp("contrary")
    data = rewritten(table_data, folder / "data", lambda _, row: row | {"dark": ""})
    rules = written(folder, "c: shape::tall and dark\na: big and not shape::tall\nb: otherwise")
    run = train(data, folder / "run", TrainConfig(logic=rules, epochs=4, **QUICK))
    rules.unlink()
    return export(run.path, folder / "bundle").path


@pytest.mark.slow
def test_with_every_concept_corrected_a_server_gives_the_rules_label(contrary, table_data):
    rows = [[110_000, 0, 1, 0, 0], [100_000, 1, 0, 0, 1], [9e6, -40, 70, 30, -90]]
    with server_process(contrary) as server, Client(server.address) as client:
        firsts = [client.predict(features=dict(zip(FEATURES, row, strict=True))) for row in rows]
        assert firsts[-1].shifted
        for first, big, dark, shape in itertools.product(
            firsts, (False, True), (False, True), SHAPES
        ):
            expected = ("c" if dark else "b") if shape == "tall" else "a" if big else "b"
            for mode in (None, "as-trained", "corrections-only"):
                said = {"big": big, "dark": dark, "shape": shape}
                answer = client.intervene(first, said, mode=mode)
                assert (answer.label, answer.probabilities[expected] > 0.99) == (expected, True)
    assert (
        evaluate(contrary, table_data).concept_auc > 0.5
    )  # Its labels count where there are some.


@pytest.mark.slow
def test_rules_prints_and_verifies_them(contrary, run_command):
    assert run_command("rules", contrary).out.splitlines()[0] == "c: shape::tall and dark"
    assert json.loads(run_command("rules", contrary, "--json").out)["logic"]["b"] == "otherwise"
    assert run_command("rules", contrary, "--verify", "a: shape::flat or shape::round").code == 0
    failed = run_command("rules", contrary, "--verify", "b: not big", "--json")
    (against,) = json.loads(failed.out)["counterexamples"]
    assert (failed.code, against["concepts"]) == (
        1,
        {"big": True, "shape::tall": True, "dark": False},
    )
