"""Reads an OTLP/JSON request with the protocol's own definitions, and prints its items with flat attributes.

An unknown field or a wrong type is an error, and so is a GenAI attribute that the conventions do not have.
"""

import base64
import json
import sys

from google.protobuf import json_format
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import (
    ExportLogsServiceRequest,
)
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import (
    ExportTraceServiceRequest,
)
from opentelemetry.semconv._incubating.attributes import gen_ai_attributes

ID_BYTES = {"traceId": (16,), "spanId": (8,), "parentSpanId": (0, 8)}
CONVENTIONS = {value for value in vars(gen_ai_attributes).values() if isinstance(value, str)}


def with_protobuf_ids(node):
    """OTLP writes ids in hex, where protobuf's own JSON has base64."""
    for key in ID_BYTES.keys() & node.keys():
        raw = bytes.fromhex(node[key])
        assert len(raw) in ID_BYTES[key], key
        node[key] = base64.b64encode(raw).decode()
    return node


def plain(value):
    kind = value.WhichOneof("value")
    if kind == "kvlist_value":
        return flat(value.kvlist_value.values)
    return [plain(item) for item in value.array_value.values] if kind == "array_value" else getattr(value, kind)


def flat(attributes):
    for pair in attributes:
        assert pair.key in CONVENTIONS or not pair.key.startswith("gen_ai."), pair.key
    return {pair.key: plain(pair.value) for pair in attributes}


def spans(request):
    for resource in json_format.ParseDict(request, ExportTraceServiceRequest()).resource_spans:
        for span in (span for scope in resource.scope_spans for span in scope.spans):
            assert 0 < span.start_time_unix_nano <= span.end_time_unix_nano
            ids = {"trace": span.trace_id.hex(), "id": span.span_id.hex(), "parent": span.parent_span_id.hex()}
            own = {"name": span.name, "failed": span.status.code == span.status.STATUS_CODE_ERROR}
            yield ids | own | flat(resource.resource.attributes) | flat(span.attributes)


def records(request):
    for resource in json_format.ParseDict(request, ExportLogsServiceRequest()).resource_logs:
        for record in (record for scope in resource.scope_logs for record in scope.log_records):
            yield {"name": record.event_name} | flat(record.attributes)


for line in sys.stdin:
    request = json.loads(line, object_hook=with_protobuf_ids)
    for item in (records if "resourceLogs" in request else spans)(request):
        print(json.dumps(item))
