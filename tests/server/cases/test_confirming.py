"""Confirming, getting and listing cases, on both databases."""

import asyncio
import base64
from datetime import UTC, datetime

import pytest

from conceptserve import CANNOT_JUDGE, AsyncClient, Client, ConceptServeError
from conceptserve_runtime._decision import Engine
from conceptserve_server._stores import read_verified
from tests.support.bundles import picture
from tests.support.digits import CLEAN, NOISY
from tests.support.servers import http_rpc, server_in_loop, server_process

ANN, BOB = "the-key-of-doctor-ann", "the-key-of-doctor-bob"


async def refusal(call):
    with pytest.raises(ConceptServeError) as raised:
        await call
    return raised.value


def test_a_confirmation_is_kept_once_and_a_conflict_is_shown(image_bundle, cases_url, tmp_path):
    (keys := tmp_path / "keys").write_text(f"ann {ANN} reviewer\nbob {BOB} reviewer")
    settings = {"cases": cases_url, "api_keys_file": keys, "audit_log": tmp_path / "log"}

    async def scenario():
        async with (
            server_in_loop(Engine(image_bundle), **settings) as (anyone, _),
            AsyncClient(anyone._address, api_key=ANN) as ann,
            AsyncClient(anyone._address, api_key=BOB) as bob,
        ):
            start, first = datetime.now(UTC), await bob.predict(picture(), case_id="P1")
            corrected = await ann.intervene(first, {"cell_size": "big"})
            case = await ann.confirm(corrected, label="monocyte")
            said = case.confirmation
            assert (case.status, case.case_id, case.caller) == ("confirmed", "P1", "bob")
            assert (said.label, said.reviewer) == ("monocyte", "ann")
            assert said.corrections == {"cell_size": "big"}
            assert start <= case.created <= said.created <= datetime.now(UTC)
            assert (await ann.get_case(case.key)).prediction == first

            # The same, from another Predict, by another person, and spelt otherwise.
            again = await bob.predict(picture(), case_id="P1")
            assert await bob.confirm(again, "monocyte", {"cell_size::big": True}) == case

            for _ in range(2):
                error = await refusal(bob.confirm(again, "basophil"))
                assert (error.reason, error.metadata["number"]) == ("CONFIRMATION_CONFLICT", "1")
                assert "confirmed as 'monocyte' by 'ann'" in error.message
            assert "other corrections" in (await refusal(ann.confirm(first, "monocyte"))).message
            (disputed,) = await ann.list_cases(status="disputed")
            assert disputed.confirmation == said
            dissents = [(each.reviewer, each.label) for each in disputed.dissents]
            assert dissents == [("bob", "basophil"), ("ann", "monocyte")]

            for _ in range(2):
                settled = await ann.confirm(disputed, "basophil", replaces=1)
                assert (settled.status, settled.dissents) == ("confirmed", ())
                assert (settled.confirmation.number, len(settled.superseded)) == (4, 3)
            late = await refusal(bob.confirm(disputed, "neutrophil", replaces=1))
            assert late.metadata["label"] == "basophil"
            upheld = await ann.confirm(disputed, "basophil", replaces=4)
            assert (upheld.status, upheld.confirmation.label) == ("confirmed", "basophil")

    asyncio.run(scenario())
    record = next(r for r in read_verified(tmp_path / "log", None) if r["event"] == "confirm")
    assert (record["caller"], record["case_id"], record["label"]) == ("ann", "P1", "monocyte")


def test_of_confirmations_that_race_one_stands_and_none_is_lost(image_bundle, cases_url):
    labels = ["basophil", "monocyte", "neutrophil"]

    async def scenario():
        async with (
            server_in_loop(Engine(image_bundle), cases=cases_url) as (one, _),
            server_in_loop(Engine(image_bundle), cases=cases_url) as (other, _),
        ):
            for seed in range(5):
                first = await one.predict(picture(seed))
                sent = [each.confirm(first, label) for label in labels for each in (other, one)]
                results = await asyncio.gather(*sent, return_exceptions=True)
                accepted = [each for each in results if not isinstance(each, Exception)]
                case = await other.get_case(accepted[0].key)
                assert [each.confirmation for each in accepted] == [case.confirmation] * 2
                assert sorted(c.label for c in (case.confirmation, *case.dissents)) == labels

    asyncio.run(scenario())


def test_what_cannot_be_confirmed_is_told_why_and_changes_nothing(image_bundle, cases_url):
    async def scenario():
        async with server_in_loop(Engine(image_bundle)) as (bare, _):
            unstored = await bare.predict(picture(1))
            assert (await refusal(bare.confirm(unstored))).reason == "CASE_STORE_DISABLED"
        async with server_in_loop(Engine(image_bundle), cases=cases_url) as (client, _):
            first = await client.predict(picture())
            calls = {
                "Did you mean 'monocyte'?": client.confirm(first, "monocyt"),
                "Give the `label`": client.confirm(first.state),
                "no concept 'nucleus'": client.confirm(first, corrections={"nucleus": True}),
                "state is damaged": client.confirm(first.state[:-1], "monocyte"),
                "Call Predict again": client.confirm(unstored),
                "not a case's key": client.get_case("P1"),
                "no such case": client.get_case("0" * 32),
                "at most 200": client.predict(picture(), case_id="x" * 201),
                "NUL": client.predict(picture(), case_id="a\0b"),
                "Say which": client.erase_case(""),
            }
            for words, call in calls.items():
                assert words in (await refusal(call)).message
            assert [case.status for case in await client.list_cases()] == ["open"]

            accepted = await client.confirm(first, corrections={"granularity": CANNOT_JUDGE})
            assert accepted.confirmation.label == first.decision

    asyncio.run(scenario())


def test_a_worklist_comes_in_pages_and_a_case_gives_its_input_back(cases_url):
    inputs = [*CLEAN[:7], *NOISY[:4]]
    with (
        server_process("--cases", cases_url, http_port=0) as server,
        Client(server.address) as client,
    ):
        answers = [client.predict(each, case_id=str(at)) for at, each in enumerate(inputs)]
        client.confirm(answers[0])
        assert "cases" in client.get_model().capabilities

        def pages(**asked):
            found = [http_rpc(server, "ListCases", asked | {"pageSize": 3}).json]
            while token := found[-1]["nextPageToken"]:
                more = asked | {"pageSize": 3, "pageToken": token}
                found.append(http_rpc(server, "ListCases", more).json)
            return found, [int(case["caseId"]) for page in found for case in page["cases"]]

        (first, *_), oldest_first = pages(status="CASE_STATUS_OPEN")
        assert oldest_first == list(range(1, 11))
        assert (first["openCount"], first["confirmedCount"], first["disputedCount"]) == (10, 1, 0)
        listed = [answers[at] for at in pages(doubtfulFirst=True)[1]]
        doubts = [(not each.refer, each.probabilities[each.decision]) for each in listed]
        assert len({each.prediction_id for each in listed}) == 11
        assert doubts == sorted(doubts)
        assert (listed[0].refer, listed[-1].refer) == (True, False)
        assert pages(caseId="3")[1] == [3]
        assert pages(model="other")[1] == pages(caller="other")[1] == []
        crossed = {"doubtfulFirst": True, "pageToken": first["nextPageToken"]}
        assert http_rpc(server, "ListCases", crossed).reason == "INVALID_PAGE_TOKEN"

        key = first["cases"][0]["key"]
        stored = http_rpc(server, "GetCase", {"key": key, "withInput": True}).json
        assert base64.b64decode(stored["input"]["image"]) == inputs[1]
        assert http_rpc(server, "Predict", stored["input"]).json["caseKey"] == key
        asked = {"key": key, "label": "over 18"}
        assert http_rpc(server, "ConfirmCase", asked).status == 200
        assert http_rpc(server, "ConfirmCase", asked | {"label": "18 or less"}).status == 409
