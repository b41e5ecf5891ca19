"""Trace files on S3."""

import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC
from functools import partial
from typing import IO, Any

from eval_pipeline.aws import patiently, split_s3_url
from eval_pipeline.errors import InputError
from eval_pipeline.retry import Patience
from eval_pipeline.sources.files import File, is_hidden


def list_files(client: Any, url: str) -> Iterator[File]:
    """The object at an address, and those below it. `s3://b/day-1` does not take in `s3://b/day-10`."""
    bucket, key = split_s3_url(url)
    folder, patience = f"{key}/" if key else "", Patience(url)

    def listed() -> list[Any]:
        exact = client.list_objects_v2(Bucket=bucket, Prefix=key, MaxKeys=1).get("Contents", []) if key else []
        below = client.get_paginator("list_objects_v2").paginate(Bucket=bucket, Prefix=folder).search("Contents[]")
        return [*(each for each in exact if each["Key"] == key), *filter(None, below)]

    if not (items := patiently(url, listed, patience)) and key:
        raise InputError(f"{url} does not exist. Give the address of a trace file, or of a folder of them.")
    for item in items:
        named = item["Key"] == key
        if named or not (item["Key"].endswith("/") or is_hidden(item["Key"].removeprefix(folder).split("/"))):
            day = item["LastModified"].astimezone(UTC).date()
            opened = partial(_downloaded, client, bucket, item["Key"], patience)
            yield File(f"s3://{bucket}/{item['Key']}", item["ETag"].strip('"'), item["Size"], day, named, opened)


@contextmanager
def _downloaded(client: Any, bucket: str, key: str, patience: Patience) -> Iterator[IO[bytes]]:
    """Whole, before any of it is read: a download that breaks off must not pass for a file that is cut off."""
    with tempfile.TemporaryFile() as file:

        def download() -> None:
            file.truncate(file.seek(0))
            shutil.copyfileobj(client.get_object(Bucket=bucket, Key=key)["Body"], file, 2**20)

        patiently(f"s3://{bucket}/{key}", download, patience)
        file.flush()
        with open(file.fileno(), "rb", closefd=False) as reader:
            reader.seek(0)
            yield reader
