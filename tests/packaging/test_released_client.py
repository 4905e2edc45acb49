"""The released client, built from git history, against this server. Needs a package index."""

import json
import sys

import pytest

from tests.support.digits import CLEAN
from tests.support.environments import Environment, build_wheel, run
from tests.support.releases import RELEASED, unpack_commit

pytestmark = pytest.mark.slow

# Uses every call of the released client. Run under today's client, it must print the same.
PROGRAM = """
import asyncio, json, sys
from conceptserve import CANNOT_JUDGE, AsyncClient, Client, ConceptServeError

def shown(answer):
    return [answer.label, answer.mode, [round(p, 4) for p in answer.concepts.values()]]

address, image = sys.argv[1:]
said, corrections = {}, {"first": "9", "second": CANNOT_JUDGE}
with Client(address) as client:
    model, first = client.get_model(), client.predict(image)
    said["models"] = [[m.name, m.classes, m.concepts, m.digest] for m in client.list_models()]
    second = client.intervene(first, corrections, suggest=True, explain=True)
    said["answers"] = [shown(first), shown(second), list(second.explanation.classes)]
    said["next"] = [each.group for each in client.intervene(first, {}, suggest=True).suggestions]
    other = next(name for name in model.classes if name != first.label)
    said["counterfactual"] = client.counterfactual(first, other).corrections
    good, bad = client.predict_batch([image, b"no picture"])
    said["batch"] = [shown(good), bad.reason]
    with client.stream() as stream:
        futures = [stream.intervene(first, {"first": str(digit)}) for digit in range(10)]
        said["stream"] = [shown(each.result()) for each in [*futures, stream.predict(image)]]
    entry = client.remember(first, corrections)
    said["recalled"] = [each.corrections for each in client.predict(image, recall=True).recalled]
    client.forget(entry.id)
    said["memory"] = client.list_memory()

async def correct():
    async with AsyncClient(address) as client, client.stream() as stream:
        try:
            await client.intervene(first, {"nucleus": True})
        except ConceptServeError as error:
            return error.reason, error.field, shown(await stream.intervene(first, corrections))

said["async"] = asyncio.run(correct())
print(json.dumps(said))
"""


@pytest.fixture(scope="module")
def released(tmp_path_factory):
    try:
        source = unpack_commit(RELEASED, tmp_path_factory.mktemp("source"))
    except LookupError as error:
        pytest.skip(str(error))
    environment = Environment(tmp_path_factory.mktemp("released"))
    environment.install(build_wheel(source / "client", tmp_path_factory.mktemp("wheel")))
    return environment


def test_it_gets_what_todays_client_gets(released, guarded_server, tmp_path):
    (image := tmp_path / "digits.png").write_bytes(CLEAN[0])
    arguments = ("-c", PROGRAM, guarded_server.address, image)
    then, now = released.run("python", *arguments), run(sys.executable, *arguments)

    assert json.loads(then) == json.loads(now)
    assert json.loads(then)["async"][:2] == ["UNKNOWN_CONCEPT", "corrections[0]"]
    assert json.loads(then)["recalled"] == [{"first": "9", "second": "cannot-judge"}]
