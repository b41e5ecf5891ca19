"""OpenSearch documents whose dotted names an ingest pipeline has turned into objects."""

import json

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
    text = "\n".join(json.dumps(each | {"attributes": nested(each["attributes"])}) for each in documents)
    assert [json.loads(span.attributes) for span in read(text.encode())] == [each["attributes"] for each in documents]
