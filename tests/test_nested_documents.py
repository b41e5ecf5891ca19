"""OpenSearch documents whose dotted names an ingest pipeline has turned into objects."""

import json

from eval_pipeline.privacy.policy import Policy
from support.spans import lines, read, turn
from support.stored_shapes import PLAIN, document


def nested(attributes):
    outer = {}
    for key, value in attributes.items():
        *parents, name = key.split(".")
        inner = outer
        for parent in parents:
            inner = inner.setdefault(parent, {})
        inner[name] = value
    return outer


def test_nested_attributes_are_read_as_the_dotted_ones():
    spans = read(lines(turn(tools=["a"], session="s", **{"user.id": "ann"})))
    documents = [document(span, PLAIN) for span in spans]
    documents[-1]["attributes"]["gen_ai.tool.call.arguments"] = {"order": {"id": 7}}
    text = "\n".join(json.dumps(each | {"attributes": nested(each["attributes"])}) for each in documents)
    assert [json.loads(span.attributes) for span in read(text.encode())] == [each["attributes"] for each in documents]


def test_a_secret_beside_its_name_is_still_masked():
    span = read(lines(turn()))[0]
    attributes = {"http": {"header": {"name": "password", "value": "hunter2x9"}}}
    spans = read(json.dumps(document(span, PLAIN) | {"attributes": attributes}).encode())
    Policy().redactor.spans(spans)
    assert json.loads(spans[0].attributes) == {"http.header": {"name": "password", "value": "REDACTED_SECRET"}}


def test_an_applications_own_object_stays_whole():
    attributes = {"input": {"q": "hi"}, "output": "x"}
    (span,) = read(json.dumps(document(read(lines(turn()))[0], PLAIN) | {"attributes": attributes}).encode())
    assert json.loads(span.attributes) == attributes
