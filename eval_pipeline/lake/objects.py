"""Requests for the objects under an S3 prefix, with failures explained and refused conditions told apart."""

from collections.abc import Callable, Iterator
from functools import cache
from io import IOBase
from typing import Any, TypeVar

from botocore.exceptions import ClientError

from eval_pipeline import aws
from eval_pipeline.errors import InputError
from eval_pipeline.retry import Patience

T = TypeVar("T")


class Refused(Exception):
    """The object is absent, or is not the version that the request named."""

    def __init__(self, unchanged: bool) -> None:
        self.unchanged = unchanged  # the object is still the version that the caller already has


class Objects:
    def __init__(self, url: str) -> None:
        self._bucket, prefix = aws.split_s3_url(url)
        self._prefix = "".join(f"{part}/" for part in prefix.split("/") if part)
        self.root = f"s3://{self._bucket}/{self._prefix}".rstrip("/")
        self.what = f"the lake {self.root}"
        if not self._bucket.replace("-", "").replace(".", "").replace("_", "").isalnum():
            raise InputError(f"Cannot use {self.what}: {self._bucket!r} is not the name of a bucket.")
        self._client = aws.client("s3", retries={"mode": "standard", "total_max_attempts": 1})
        self._patience = _patience(self._client.meta.endpoint_url, self.root)

    def call(self, operation: str, path: str, **arguments: Any) -> Any:
        """The reply to a request. An outage is waited out."""
        return aws.patiently(self.what, lambda: self._request(operation, path, arguments), self._patience)

    def call_once(self, operation: str, path: str, **arguments: Any) -> Any:
        with aws.explained(self.what):
            return self._request(operation, path, arguments)

    def get(self, path: str, take: Callable[[Any, Iterator[bytes]], T], **arguments: Any) -> T:
        """What `take` makes of a reply and its body. A download that breaks off is begun again."""

        def download() -> T:
            reply = self._request("get_object", path, arguments)
            return take(reply, reply["Body"].iter_chunks(2**20))

        return aws.patiently(self.what, download, self._patience)

    def head(self, path: str) -> Any:
        """What is known of an object, or None if there is none."""
        try:
            return self.call("head_object", path)
        except Refused:
            return None

    def list(self, folder: str, **arguments: Any) -> list[tuple[str, int, str]]:
        """The path, size and ETag of each object under a folder. With a `Delimiter`, its subfolders come too."""
        prefix, top = self._prefix + (folder and f"{folder}/"), len(self._prefix)

        def entries() -> Iterator[tuple[str, int, str]]:
            listing = self._client.get_paginator("list_objects_v2")
            for page in listing.paginate(Bucket=self._bucket, Prefix=prefix, **arguments):
                yield from ((each["Key"][top:], each["Size"], each["ETag"]) for each in page.get("Contents", ()))
                yield from ((each["Prefix"][top:-1], 0, "") for each in page.get("CommonPrefixes", ()))

        return aws.patiently(self.what, lambda: [*entries()], self._patience)

    def _request(self, operation: str, path: str, arguments: dict[str, Any]) -> Any:
        if isinstance(body := arguments.get("Body"), IOBase):
            body.seek(0)  # an earlier attempt may have read it
        try:
            return getattr(self._client, operation)(Bucket=self._bucket, Key=self._prefix + path, **arguments)
        except ClientError as error:
            status = error.response["ResponseMetadata"]["HTTPStatusCode"]
            if status in (304, 404, 409, 412) and error.response["Error"].get("Code") != "NoSuchBucket":
                raise Refused(unchanged=status == 304) from None
            raise


@cache
def _patience(server: str, root: str) -> Patience:
    """One for the process, as each step of a run opens the lake anew."""
    return Patience(f"The lake {root}")
