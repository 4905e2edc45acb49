"""examples/fhir_report.py, against the rules of FHIR R4 that `fhir.resources` does not check."""

import json
import re
from dataclasses import replace
from uuid import UUID
from xml.etree import ElementTree

import pytest
from fhir.resources.diagnosticreport import DiagnosticReport as ReportR5
from fhir.resources.R4B.diagnosticreport import DiagnosticReport as ReportR4B

from conceptserve import ConceptGroup
from examples import fhir_report
from tests.support.bundles import picture
from tests.support.pictures import CANARY, GREY, dicom, item

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:pydicom")

ID_TYPES = "http://terminology.hl7.org/CodeSystem/v2-0203"
ABSENT_REASONS = "http://terminology.hl7.org/CodeSystem/data-absent-reason"


def valid(report):
    """Returns the report, if it is valid. R4B has R4's elements in these two resources."""
    ReportR4B.model_validate(report)
    ReportR5.model_validate(report)
    for element in elements(report):
        assert element not in (None, "", [], {})  # ele-1
        if isinstance(element, str):
            assert element == element.strip()
            assert not re.search(r"[\x00-\x1f]", element)
            if element.startswith("urn:oid:"):
                assert re.fullmatch(r"urn:oid:[0-2](\.(0|[1-9][0-9]*))+", element)
    ids = [each["id"] for each in report["contained"]]
    assert len(set(ids)) == len(ids)
    assert [each["reference"] for each in report["result"]] == [f"#{i}" for i in ids]  # dom-3
    for each in report["contained"]:
        assert {"status", "code"} <= each.keys()
        assert ("dataAbsentReason" in each) != ("valueCodeableConcept" in each)  # obs-6
    return report


def elements(value):
    yield value
    if isinstance(value, dict | list):
        for each in value.values() if isinstance(value, dict) else value:
            yield from elements(each)


def findings(report):
    return {each["code"]["text"]: each for each in report["contained"]}


@pytest.fixture
def report_of(server, tmp_path, monkeypatch, capsys):
    def run(*corrections, **tags):
        (tmp_path / "scan.dcm").write_bytes(dicom([GREY], **tags))
        arguments = [str(tmp_path / "scan.dcm"), "--address", server.address]
        monkeypatch.setattr("sys.argv", ["", *arguments, *(f"--set={c}" for c in corrections)])
        fhir_report.main()
        output = capsys.readouterr().out
        assert CANARY not in output
        return valid(json.loads(output))

    return run


def test_the_report_has_the_corrected_answer(report_of, client, tmp_path):
    report = report_of("granularity=yes", "cell_size=big")
    said = {"granularity": "yes", "cell_size": "big"}
    label = client.predict(tmp_path / "scan.dcm", corrections=said).label
    assert (report["status"], report["conclusionCode"]) == ("preliminary", [{"text": label}])
    assert findings(report)["cell_size"]["valueCodeableConcept"] == {"text": "big"}
    assert findings(report)["cell_size"]["method"] == {"text": "Set by the reviewer"}
    assert findings(report)["colour::blue"]["method"] == {"text": "Predicted by the model"}


def test_two_reports_on_one_image_share_no_identifier(report_of):
    (one,), (other,) = (report_of()["identifier"] for _ in range(2))
    assert (one["system"], one["value"]) == ("urn:ietf:rfc:3986", UUID(one["value"]).urn)
    assert one["type"]["coding"] == [{"system": ID_TYPES, "code": "FILL"}]
    assert one["value"] != other["value"]


def test_the_patient_order_study_and_image_are_named_by_their_own_identifiers(report_of):
    report = report_of(
        SpecificCharacterSet="ISO_IR 192",
        PatientID=" Pü17",
        IssuerOfPatientID="North",
        IssuerOfPatientIDQualifiersSequence=[
            item(UniversalEntityID="2.999.1", UniversalEntityIDType="ISO")
        ],
        AccessionNumber="A1",
        StudyInstanceUID="2.999.2",
        SOPInstanceUID="2.999.3",
        StudyDate="20260301",
    )
    patient = {"system": "urn:oid:2.999.1", "value": "Pü17", "assigner": {"display": "North"}}
    order = {"type": {"coding": [{"system": ID_TYPES, "code": "ACSN"}]}, "value": "A1"}
    study, image = ({"system": "urn:dicom:uid", "value": f"urn:oid:2.999.{n}"} for n in (2, 3))
    assert report["basedOn"] == [{"type": "ServiceRequest", "identifier": order}]
    assert report["media"] == [{"link": {"identifier": image}}]
    for each in (report, *report["contained"]):
        assert each["subject"] == {"type": "Patient", "identifier": patient}
        assert each["effectiveDateTime"] == "2026-03-01"
    for each in report["contained"]:
        assert each["derivedFrom"] == [{"type": "ImagingStudy", "identifier": study}]


@pytest.mark.parametrize(
    "tags",
    [
        {"PatientID": "", "AccessionNumber": "", "StudyDate": "", "StudyInstanceUID": ""},
        {"PatientID": "\t", "AccessionNumber": " ", "StudyDate": "00000000"},
        {"PatientID": "A\\B", "AccessionNumber": "1\\2", "StudyInstanceUID": "1.2\\1.3"},
        {"PatientID": "A\x01B", "StudyDate": "20260231", "StudyInstanceUID": "anonymous"},
    ],
)
def test_a_tag_that_is_empty_or_malformed_is_left_out(report_of, tags):
    report = report_of(SOPInstanceUID="1.02.3", **tags)
    assert not report.keys() & {"subject", "basedOn", "media", "effectiveDateTime"}
    assert not any("derivedFrom" in each for each in report["contained"])


@pytest.mark.parametrize("words", ["cannot-judge", "Cannot judge", "CANNOT_JUDGE "])
def test_what_could_not_be_judged_has_a_coded_reason_and_no_value(report_of, words):
    found = findings(report_of(f"colour={words}", f"cell_size={words}"))
    for name in ("colour::red", "colour::blue", "cell_size"):
        coding = found[name]["dataAbsentReason"]["coding"]
        assert coding == [{"system": ABSENT_REASONS, "code": "asked-unknown"}]


def test_odd_names_in_a_model_give_valid_text(client):
    concepts = {"a\x07": 0.9, "b": 0.1, "caf\u00e9": 1.0}
    groups = (
        ConceptGroup(name="pair", concepts=("a\x07", "b"), exclusive=True),
        ConceptGroup(name="caf\u00e9", concepts=("caf\u00e9",), exclusive=False),
    )
    label = " <5 & \x00more"
    answer = replace(
        client.predict(picture()), label=label, probabilities={label: 1.0}, concepts=concepts
    )
    model = replace(client.get_model(), groups=groups)
    report = valid(fhir_report.diagnostic_report(item(), model, answer, {"cafe\u0301": "yes"}))
    assert findings(report)["pair"]["valueCodeableConcept"] == {"text": "a"}
    assert findings(report)["caf\u00e9"]["method"] == {"text": "Set by the reviewer"}
    assert ElementTree.fromstring(report["text"]["div"]).text == report["conclusion"]
