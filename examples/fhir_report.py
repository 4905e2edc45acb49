"""DICOM in, a person's corrections, and a FHIR DiagnosticReport out (valid as R4B and R5).

    python -m examples.fhir_report scan.dcm --set granularity=yes --set cell_size=big > report.json

conceptserve is not a certified medical device. The report is "preliminary", for a clinician to
sign. Its codes are plain text: map them to your own LOINC or SNOMED CT codes.
"""

import argparse
import json
import os
import sys
from collections.abc import Mapping
from datetime import UTC, datetime
from typing import Any

import pydicom
from pydicom.errors import InvalidDicomError

from conceptserve import CANNOT_JUDGE, Client, ConceptServeError, ModelInfo, Prediction

Resource = dict[str, Any]


def diagnostic_report(
    scan: pydicom.Dataset, model: ModelInfo, answer: Prediction, corrections: Mapping[str, str]
) -> Resource:
    """One observation for each exclusive group, and one for each other concept."""
    findings = []
    for group in model.groups:
        if group.exclusive:
            member = max(group.concepts, key=answer.concepts.__getitem__)
            said = [corrections.get(name) for name in (group.name, member)]
            findings.append((group.name, member.partition("::")[2], answer.concepts[member], said))
            continue
        for concept in group.concepts:
            present = answer.concepts[concept]
            said = [corrections.get(name) for name in (group.name, concept)]
            value = "present" if present > 0.5 else "absent"
            findings.append((concept, value, max(present, 1 - present), said))

    about: Resource = {"status": "preliminary"}
    if patient := scan.get("PatientID"):
        about["subject"] = {"type": "Patient", "identifier": {"value": str(patient)}}
    observations = [
        {"resourceType": "Observation", "id": f"finding-{number}", **about, **_finding(*finding)}
        for number, finding in enumerate(findings, start=1)
    ]
    identifiers = [{"type": {"text": "conceptserve prediction"}, "value": answer.prediction_id}]
    if instance := scan.get("SOPInstanceUID"):
        identifiers.append({"system": "urn:dicom:uid", "value": f"urn:oid:{instance}"})
    warning = " The image is unlike the model's training data." if answer.shifted else ""
    return {
        "resourceType": "DiagnosticReport",
        **about,
        "identifier": identifiers,
        "code": {"text": f"Image assessment by {model.name} (digest {model.digest})"},
        "issued": datetime.now(UTC).isoformat(timespec="seconds"),
        "contained": observations,
        "result": [{"reference": f"#{each['id']}"} for each in observations],
        "conclusionCode": [{"text": answer.label}],
        "conclusion": f"{answer.label} ({answer.probabilities[answer.label]:.0%}).{warning} "
        "From software that is not a certified medical device.",
    }


def _finding(name: str, value: str, probability: float, said: list[str | None]) -> Resource:
    if CANNOT_JUDGE in said:
        return {"code": {"text": name}, "dataAbsentReason": {"text": "Could not be judged"}}
    return {
        "code": {"text": name},
        "valueCodeableConcept": {"text": value},
        "method": {"text": "Set by the reviewer" if any(said) else "Predicted by the model"},
        "component": [
            {"code": {"text": "Probability"}, "valueQuantity": {"value": round(probability, 4)}}
        ],
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("dicom")
    parser.add_argument("--address", default="localhost:50051")
    parser.add_argument("--model")
    parser.add_argument("--tls-ca")
    parser.add_argument("--set", action="append", default=[], metavar="NAME=VALUE")
    given = parser.parse_args()
    corrections = dict(pair.rpartition("=")[::2] for pair in given.set)
    key = os.environ.get("CONCEPTSERVE_API_KEY")
    try:
        scan = pydicom.dcmread(given.dicom, stop_before_pixels=True)
        with Client(given.address, api_key=key, tls_ca=given.tls_ca) as client:
            case_id = scan.get("AccessionNumber") or None
            first = client.predict(given.dicom, model=given.model, case_id=case_id)
            answer = client.intervene(first, corrections)
            model = client.get_model(first.model, version=first.version)
    except (ConceptServeError, InvalidDicomError, OSError) as error:
        sys.exit(f"Error: {error}")
    print(json.dumps(diagnostic_report(scan, model, answer, corrections), indent=2))


if __name__ == "__main__":
    main()
