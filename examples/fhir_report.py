"""DICOM in, a person's corrections, and a FHIR DiagnosticReport out (valid as R4, R4B and R5).

    python -m examples.fhir_report scan.dcm --set granularity=yes --set cell_size=big > report.json

conceptserve is not a certified medical device. The report is "preliminary", for a clinician to
sign. The findings' codes are plain text: map them to your own LOINC or SNOMED CT codes. The
patient, order, study and image are named by their DICOM identifiers, for the receiver to match.
"""

import argparse
import html
import json
import os
import re
import sys
import unicodedata
from collections.abc import Iterator, Mapping
from contextlib import suppress
from datetime import UTC, date, datetime
from typing import Any
from uuid import UUID

import pydicom
from pydicom.errors import InvalidDicomError

from conceptserve import CANNOT_JUDGE, Client, ConceptServeError, ModelInfo, Prediction

Resource = dict[str, Any]

TERMINOLOGY = "http://terminology.hl7.org/CodeSystem"
# What a tag has to be to name something in FHIR. A backslash would part several values.
TEXT, OID = r"[^\x00-\x1f\\]+", r"[0-2](\.(0|[1-9][0-9]*))+"


def diagnostic_report(
    scan: pydicom.Dataset, model: ModelInfo, answer: Prediction, corrections: Mapping[str, str]
) -> Resource:
    """The report, which contains its observations."""
    about = _present(status="preliminary", subject=_patient(scan), effectiveDateTime=_day(scan))
    study, image = _by_uid(scan, "StudyInstanceUID"), _by_uid(scan, "SOPInstanceUID")
    source = _present(derivedFrom=study and [{"type": "ImagingStudy", **study}])
    observations = [
        {"resourceType": "Observation", "id": f"finding-{number}", **about, **finding, **source}
        for number, finding in enumerate(_findings(model, answer, corrections), start=1)
    ]
    warning = " The image is unlike the model's training data." if answer.shifted else ""
    labels, summary = _verdict(model, answer)
    conclusion = _string(
        f"{summary}.{warning} From software that is not a certified medical device."
    )
    narrative = f'<div xmlns="http://www.w3.org/1999/xhtml">{html.escape(conclusion)}</div>'
    # The report's own identifier. The image's UID is not one: an image can have many reports.
    identifier = {
        "type": {**_coded("v2-0203", "FILL"), "text": "conceptserve prediction"},
        "system": "urn:ietf:rfc:3986",
        "value": UUID(answer.prediction_id).urn,
    }
    return _present(
        resourceType="DiagnosticReport",
        text={"status": "generated", "div": narrative},
        contained=observations,
        identifier=[identifier],
        basedOn=_orders(scan),
        **about,
        code={"text": _string(f"Image assessment by {model.name} (digest {model.digest})")},
        issued=datetime.now(UTC).isoformat(timespec="seconds"),
        result=[{"reference": f"#{each['id']}"} for each in observations],
        media=image and [{"link": image}],
        conclusion=conclusion,
        conclusionCode=[{"text": _string(label)} for label in labels],
    )


def _verdict(model: ModelInfo, answer: Prediction) -> tuple[tuple[str, ...], str]:
    """The classes to report, and the answer in words."""
    if answer.interval:
        low, high = answer.interval
        return (), f"{answer.label} (90% interval: {low:.4g} to {high:.4g})"
    labels = answer.labels if model.task == "multi-label" else (answer.label,)
    told = ", ".join(f"{label} ({answer.probabilities[label]:.0%})" for label in labels)
    return labels, told or "None of the model's labels applies"


def _findings(
    model: ModelInfo, answer: Prediction, corrections: Mapping[str, str]
) -> Iterator[Resource]:
    """One finding for each exclusive group, and one for each other concept."""
    # The server takes a name however its accents are stored, and "Cannot judge" too.
    said = {
        unicodedata.normalize("NFC", name): re.sub("[ _]", "-", value.strip().casefold())
        for name, value in corrections.items()
    }

    def said_of(*names: str) -> list[str | None]:
        return [said.get(unicodedata.normalize("NFC", name)) for name in names]

    for group in model.groups:
        if measure := model.measured.get(group.name):
            quantity = {"value": float(f"{answer.concepts[group.name]:.6g}")}
            value = {"valueQuantity": quantity | _present(unit=measure.unit)}
            yield _finding(group.name, value, said_of(group.name))
            continue
        if group.exclusive:
            member = max(group.concepts, key=answer.concepts.__getitem__)
            value = _choice(member.partition("::")[2].strip() or member, answer.concepts[member])
            yield _finding(group.name, value, said_of(group.name, member))
            continue
        for concept in group.concepts:
            present = answer.concepts[concept]
            value = _choice("present" if present > 0.5 else "absent", max(present, 1 - present))
            yield _finding(concept, value, said_of(group.name, concept))


def _finding(name: str, value: Resource, said: list[str | None]) -> Resource:
    code = {"text": _string(name)}
    if CANNOT_JUDGE in said:
        reason = {**_coded("data-absent-reason", "asked-unknown"), "text": "Could not be judged"}
        return {"code": code, "dataAbsentReason": reason}
    method = "Set by the reviewer" if any(said) else "Predicted by the model"
    return {"code": code, **value, "method": {"text": method}}


def _choice(value: str, probability: float) -> Resource:
    return {
        "valueCodeableConcept": {"text": _string(value)},
        "component": [
            {"code": {"text": "Probability"}, "valueQuantity": {"value": round(probability, 4)}}
        ],
    }


def _patient(scan: pydicom.Dataset) -> Resource | None:
    if not (value := _tag(scan, "PatientID")):
        return None
    # Two hospitals can give out the same id, so say whose it is.
    system = _system(scan, "IssuerOfPatientIDQualifiersSequence")
    issuer = _tag(scan, "IssuerOfPatientID")
    identifier = _present(system=system, value=value, assigner=issuer and {"display": issuer})
    return {"type": "Patient", "identifier": identifier}


def _orders(scan: pydicom.Dataset) -> list[Resource]:
    if not (value := _tag(scan, "AccessionNumber")):
        return []
    system = _system(scan, "IssuerOfAccessionNumberSequence")
    identifier = _present(type=_coded("v2-0203", "ACSN"), system=system, value=value)
    return [{"type": "ServiceRequest", "identifier": identifier}]


def _system(scan: pydicom.Dataset, sequence: str) -> str | None:
    """The issuer's OID as a URI, if the sequence gives one."""
    for issuer in scan.get(sequence) or ():
        is_oid = issuer.get("UniversalEntityIDType") == "ISO"
        if is_oid and (oid := _tag(issuer, "UniversalEntityID", OID)):
            return f"urn:oid:{oid}"
    return None


def _by_uid(scan: pydicom.Dataset, keyword: str) -> Resource | None:
    uid = _tag(scan, keyword, OID)
    return {"identifier": {"system": "urn:dicom:uid", "value": f"urn:oid:{uid}"}} if uid else None


def _day(scan: pydicom.Dataset) -> str | None:
    """The study's date. FHIR takes a time only with its zone, which DICOM seldom gives."""
    with suppress(ValueError):
        return date.fromisoformat(_tag(scan, "StudyDate", "[0-9]{8}") or "").isoformat()
    return None


def _tag(scan: pydicom.Dataset, keyword: str, pattern: str = TEXT) -> str | None:
    """A tag's one value. A malformed one is left out: once mended, it might be someone else's."""
    value = scan.get(keyword) or ""
    text = (value if isinstance(value, str) else "\\".join(map(str, value))).strip()
    if text and not re.fullmatch(pattern, text):
        print(f"Warning: the file's {keyword} is malformed, and is left out.", file=sys.stderr)
        return None
    return text or None


def _coded(system: str, code: str) -> Resource:
    return {"coding": [{"system": f"{TERMINOLOGY}/{system}", "code": code}]}


def _string(text: str) -> str:
    """Text as FHIR takes it: with no control characters, and not blank."""
    return re.sub(r"[\x00-\x1f]", " ", text).strip() or "?"


def _present(**elements: Any) -> Resource:
    """The elements that have a value. FHIR allows no null, and nothing empty."""
    return {name: value for name, value in elements.items() if value}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("dicom")
    parser.add_argument("--address", default="localhost:50051")
    parser.add_argument("--model")
    parser.add_argument("--tls-ca")
    parser.add_argument("--set", action="append", default=[], metavar="NAME=VALUE")
    parser.add_argument("--feature", action="append", default=[], metavar="NAME=VALUE")
    given = parser.parse_args()
    row = dict(pair.rpartition("=")[::2] for pair in given.feature) or None
    corrections = dict(pair.rpartition("=")[::2] for pair in given.set)
    key = os.environ.get("CONCEPTSERVE_API_KEY")
    try:
        scan = pydicom.dcmread(given.dicom, stop_before_pixels=True)
        with Client(given.address, api_key=key, tls_ca=given.tls_ca) as client:
            case_id = _tag(scan, "AccessionNumber")
            first = client.predict(given.dicom, features=row, model=given.model, case_id=case_id)
            answer = client.intervene(first, corrections)
            model = client.get_model(first.model, version=first.version)
    except (ConceptServeError, InvalidDicomError, OSError) as error:
        sys.exit(f"Error: {error}")
    print(json.dumps(diagnostic_report(scan, model, answer, corrections), indent=2))


if __name__ == "__main__":
    main()
