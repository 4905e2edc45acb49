"""Logging in, and confirming into a case store."""

import secrets

import pytest
from playwright.sync_api import expect

from conceptserve import Client, ConceptServeError
from tests.support.browsers import KEYS, keys_file
from tests.support.bundles import picture
from tests.support.servers import free_port, server_process

pytestmark = pytest.mark.slow

CLASSES = ["basophil", "monocyte", "neutrophil"]


def store_server(bundle, folder, port=0):
    store = f"sqlite:///{folder}/cases.db"
    settings = {"api_keys_file": keys_file(folder), "state_key": secrets.token_hex(16)}
    return server_process(bundle, "--cases", store, http_port=port, **settings)


@pytest.fixture(scope="module")
def served(image_bundle, tmp_path_factory):
    with store_server(image_bundle, tmp_path_factory.mktemp("store")) as running:
        yield running


@pytest.fixture
def ben(served):
    """Another reviewer. Leaves the store empty for the next test."""
    with Client(served.address, api_key=KEYS["ben"]) as client:
        yield client
    with Client(served.address, api_key=KEYS["admin"]) as client:
        for case in client.list_cases():
            client.erase_case(case.key)


def open_case(desk, url, person="anna"):
    desk.open(url, person).add({"p1": picture(1)})
    desk.wait_for("p1")


def test_a_wrong_key_is_refused_beside_its_field(desk, served):
    desk.page.goto(served.http_url)
    for key, problem in [("not-a-key-0123456789", "not valid"), ("schlüssel", "only ASCII")]:
        desk["key"].fill(key)
        desk.press("Enter")
        expect(desk["key-problem"]).to_contain_text(problem)
    expect(desk["desk"]).to_be_hidden()
    desk.check_accessibility()
    desk.log_in("anna")
    expect(desk["welcome"]).to_be_visible()


def test_confirming_stores_the_case_and_opens_the_next(desk, served, ben):
    desk.open(served.http_url, "anna").add({"p1": picture(1), "p2": picture(2)})
    desk.wait_for()
    first, second = desk.ids.all_inner_texts()
    desk.value("cell size: big").click()
    desk.value("colour: red: no").click()
    desk.wait_for()
    label = desk["decision"].inner_text()

    desk.press("c")

    desk.wait_for(second)
    expect(desk["progress-text"]).to_have_text("1 of 2 confirmed")
    (case,) = ben.list_cases(case_id=first)
    assert (case.confirmation.label, case.confirmation.reviewer) == (label, "anna")
    assert case.confirmation.corrections == {"cell_size::big": True, "colour::red": False}

    other = CLASSES[CLASSES.index(label) - 1]
    desk.press("k")
    desk.wait_for(first)
    desk.press(str(CLASSES.index(other) + 1))
    desk.button(f"Change to {other}").click()
    desk.wait_for(second)
    (case,) = ben.list_cases(case_id=first)
    assert (case.confirmation.label, len(case.dissents)) == (other, 0)


@pytest.mark.parametrize(
    ("choice", "label"),
    [("Keep basophil as confirmed", "basophil"), ("Replace it with my monocyte", "monocyte")],
)
def test_a_conflict_is_shown_and_changes_nothing_until_it_is_settled(
    desk, served, ben, choice, label
):
    open_case(desk, served.http_url)
    desk.press("2")
    theirs = ben.predict(picture(1), case_id="p1")
    ben.confirm(theirs, label="basophil", corrections={"granularity": False})

    desk.press("c")

    expect(desk["dispute"]).to_contain_text("ben confirmed basophil (no granularity)")
    expect(desk["dispute"]).to_contain_text("You said monocyte")
    (case,) = ben.list_cases()
    assert (case.confirmation.reviewer, case.dissents[0].label) == ("ben", "monocyte")
    desk.check_accessibility()
    desk.button(choice).click()
    expect(desk["progress-text"]).to_have_text("1 of 1 confirmed")
    (case,) = ben.list_cases()
    assert (case.confirmation.label, len(case.dissents)) == (label, 0)


def test_changing_ones_own_label_does_not_bury_an_unseen_dissent(desk, served, ben):
    open_case(desk, served.http_url)
    desk.press("1", "c")
    expect(desk["standing"]).to_contain_text("It is in the case store.")
    with pytest.raises(ConceptServeError, match="kept as a dissent"):
        ben.confirm(ben.predict(picture(1), case_id="p1"), label="neutrophil")

    desk.press("2", "c")

    expect(desk["dispute"]).to_contain_text("You said monocyte")
    expect(desk["dispute"]).to_contain_text("ben said neutrophil")
    assert ben.list_cases()[0].confirmation.label == "basophil"


def test_cases_that_a_backend_sent_can_be_fetched_and_confirmed(desk, served, ben):
    with Client(served.address, api_key=KEYS["backend"]) as backend:
        answers = {f"p{at}": backend.predict(picture(at), case_id=f"p{at}") for at in range(4)}
    ben.confirm(answers.pop("p0"), label="monocyte")
    order = sorted(answers, key=lambda name: max(answers[name].probabilities.values()))

    desk.open(served.http_url, "anna")["fetch"].click()

    desk.wait_for(order[0])
    expect(desk.ids).to_have_text(order)
    expect(desk["picture"]).to_be_visible()
    desk.press("c")
    desk.wait_for(order[1])
    (case,) = ben.list_cases(case_id=order[0])
    assert (case.caller, case.confirmation.label) == ("backend", answers[order[0]].label)


def test_an_erased_case_is_put_back_only_when_asked_twice(desk, served, ben):
    open_case(desk, served.http_url)
    with Client(served.address, api_key=KEYS["admin"]) as admin:
        admin.erase_case("p1")

    desk.press("2", "c")

    expect(desk["confirm-problem"]).to_contain_text("it may have been erased")
    assert not ben.list_cases()
    desk.press("c")
    expect(desk["progress-text"]).to_have_text("1 of 1 confirmed")
    assert ben.list_cases()[0].confirmation.label == "monocyte"


def test_a_caller_is_told_that_confirmations_stay_in_the_browser(desk, served, ben):
    open_case(desk, served.http_url, "backend")
    desk.press("c")
    expect(desk["progress-text"]).to_have_text("1 of 1 confirmed")
    expect(desk["standing"]).to_contain_text("Your key may not store confirmations")
    assert ben.list_cases()[0].confirmation is None


def test_the_next_person_sees_nothing_and_the_browser_can_be_cleared(desk, served, ben):
    def log_out(answer):
        desk["log-out"].click()
        desk.button(answer).click()
        expect(desk["key"]).to_be_visible()

    open_case(desk, served.http_url)
    desk.value("granularity: yes").click()
    log_out("Keep my worklist and log out")
    assert "data:image" not in desk.page.content()
    desk.log_in("ben")
    expect(desk["progress-text"]).to_have_text("No cases")
    log_out("Clear and log out")

    desk.log_in("anna")
    expect(desk.value("granularity: yes")).to_have_attribute("aria-pressed", "true")
    desk["clear"].click()
    expect(desk["question-text"]).to_contain_text("Your work on 1 case is only here")
    desk.check_accessibility()
    desk.button("Clear").click()
    expect(desk["progress-text"]).to_have_text("No cases")
    log_out("Clear and log out")
    assert desk.page.evaluate("indexedDB.databases()") == []
    assert desk.page.evaluate("sessionStorage.length") == 0


def test_nothing_is_lost_while_the_server_is_down(desk, image_bundle, tmp_path):
    port = free_port()
    with store_server(image_bundle, tmp_path, port) as first:
        open_case(desk, first.http_url)
        first.process.kill()
        first.process.wait()

        desk.value("granularity: no").click()
        expect(desk["answer-problem"]).to_contain_text("The server does not answer.")
        expect(desk["decision"]).to_be_hidden()
        desk.press("3", "c")
        expect(desk["confirm-problem"]).to_contain_text("neutrophil is kept in this browser")
        desk.add({"p2": picture(2), "p3": picture(3)})
        expect(desk["list-status"]).to_have_text("2 cases to be read.")
        desk.check_accessibility()
        desk.page.goto("about:blank")

    # With another state key, so that the desk's states are refused.
    with store_server(image_bundle, tmp_path, port) as second:
        desk.open(second.http_url).wait_for("p1")
        expect(desk["progress-text"]).to_have_text("1 of 3 confirmed")
        expect(desk["list-status"]).to_be_hidden()
        with Client(second.address, api_key=KEYS["ben"]) as client:
            assert len(client.list_cases()) == 3
            confirmed = client.list_cases(case_id="p1")[0].confirmation
        assert (confirmed.label, confirmed.corrections) == ("neutrophil", {"granularity": False})


def test_a_confirmation_whose_reply_is_lost_is_sent_again_and_counts_once(desk, served, ben):
    open_case(desk, served.http_url)
    desk.page.route("**/ConfirmCase", lambda route: (route.fetch(), route.abort()), times=1)

    desk.press("2", "c")

    expect(desk["confirm-problem"]).to_contain_text("The desk keeps trying.")
    expect(desk["progress-text"]).to_have_text("1 of 1 confirmed")
    (case,) = ben.list_cases()
    assert (case.confirmation.label, case.confirmation.number) == ("monocyte", 1)
