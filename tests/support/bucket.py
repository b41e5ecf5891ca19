"""A project whose lake is on a real S3 server, and every byte of a lake."""

import os
import uuid

import pyarrow as pa
import pyarrow.parquet as pq

from eval_pipeline import Lake, aws
from eval_pipeline.config import load_config
from eval_pipeline.lake.parquet import replace, schema
from eval_pipeline.lake.tables import SCORES
from support.project import Project


def new_lake(monkeypatch, s3_url):
    """The address of an empty lake. Lakes share a bucket, as SeaweedFS sets aside several volumes for each."""
    monkeypatch.setenv("AWS_ENDPOINT_URL", s3_url)
    client = aws.client("s3")
    if "lakes" not in [bucket["Name"] for bucket in client.list_buckets()["Buckets"]]:
        client.create_bucket(Bucket="lakes")
    return f"s3://lakes/{uuid.uuid4().hex}/a lake"


class S3Project(Project):
    def __init__(self, folder, url):
        super().__init__(folder)
        self.url = url

    def configure(self, **settings):
        return super().configure(lake=self.url, **settings)

    @property
    def lake(self):
        return Lake(load_config(self.folder / "evals.yaml").lake_path)


def write_scores(store, day, n_rows, reason_bytes=0, stamp=""):
    rows = [{"session_id": f"s{n}", "score": 1.0, "reason": os.urandom(reason_bytes).hex()} for n in range(n_rows)]
    replace(store, SCORES, SCORES.path(day), [pa.Table.from_pylist(rows, schema(SCORES))], stamp)


def everything(store):
    """The name and content of every file, with Parquet decoded, footers and statistics included."""
    if isinstance(store.root, str):
        paths = [path for path, _, _ in store.medium.objects.list("")]
    else:
        paths = [str(path.relative_to(store.root)) for path in store.root.rglob("*") if path.is_file()]
    found = {}
    for path in paths:
        content = store.read(path)
        found[path] = path + content.decode(errors="replace")
        if content.startswith(b"PAR1"):
            found[path] += str(pq.read_table(pa.BufferReader(content)).to_pydict())
    return found


def holding(store, *texts):
    """Each file that holds one of the texts, with that text."""
    return [(path, text) for path, content in everything(store).items() for text in texts if text in content]
