"""Message types that see some fields of the API's messages as plain bytes.

On the wire, a nested message, a text and packed numbers are all bytes with a length. So these types
read and write the same messages, and leave those fields unparsed.
"""

from collections.abc import Mapping
from typing import Any

from google.protobuf import descriptor_pb2, message_factory

from conceptserve.v1 import concept_service_pb2 as pb

_Field = descriptor_pb2.FieldDescriptorProto


def _make_types() -> dict[str, Any]:
    file = descriptor_pb2.FileDescriptorProto(name="raw_views.proto")

    def add(original: Any, **options: Mapping[str, Any]) -> None:
        fields = file.message_type.add(name=original.DESCRIPTOR.name).field
        for name, given in options.items():
            number = original.DESCRIPTOR.fields_by_name[name].number
            fields.add(**{"name": name, "number": number, "type": _Field.TYPE_BYTES, **given})

    add(pb.PackedProbabilities, classes={}, concepts={})
    add(pb.ReviewRequestBatch, requests={"label": _Field.LABEL_REPEATED})
    nested = {"type": _Field.TYPE_MESSAGE, "type_name": ".ReviewRequestBatch"}
    add(pb.ReviewRequest, id={}, batch=nested)
    add(pb.ReviewResponseBatch, responses={"label": _Field.LABEL_REPEATED})
    add(pb.ReviewResponse, batch={**nested, "type_name": ".ReviewResponseBatch"})
    return message_factory.GetMessages([file])


_TYPES = _make_types()
#: Takes each array's bytes, which spares a Python float for every probability.
RawProbabilities = _TYPES["PackedProbabilities"]
#: Has only the id, and the bytes of a batch's requests, so it parses where those do not.
RawReviewRequest = _TYPES["ReviewRequest"]
#: Takes a batch's replies as bytes, so that each is written only once.
RawReviewResponse = _TYPES["ReviewResponse"]
