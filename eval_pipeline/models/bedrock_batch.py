"""Bedrock's batch inference: requests and replies are files in the user's own bucket."""

from collections.abc import Collection, Iterator
from functools import cached_property
from typing import Any

from msgspec import Raw, Struct

from eval_pipeline import aws
from eval_pipeline.models.batch_api import BatchApi, Ended, Result, Submission, decoded
from eval_pipeline.models.wire import HttpWire
from eval_pipeline.settings import SettingError

_ENDED = ("Completed", "PartiallyCompleted", "Failed", "Stopped", "Expired")
_WHAT = "Bedrock's batch inference"


class _Line(Struct, rename="camel"):
    record_id: str
    model_output: Raw = Raw()
    error: Raw = Raw()


class BedrockBatch(BatchApi):
    least_requests = 100

    def __init__(self, wire: HttpWire) -> None:
        super().__init__(wire)
        if not (wire.settings.batch_role and wire.settings.batch_folder):
            raise SettingError(
                "batches on Bedrock need `batch_folder` (s3://BUCKET/PREFIX) and `batch_role`, the ARN of a role "
                "with which Bedrock may read and write there.",
                "batch",
            )
        self._folder = wire.settings.batch_folder.rstrip("/")

    @cached_property
    def _bedrock(self) -> Any:
        # A `base_url` is that of bedrock-runtime. At AWS, jobs have another host; a gateway has one for both.
        address = self.wire.settings.base_url
        return aws.client("bedrock", self.wire.settings.region, None if "amazonaws." in (address or "") else address)

    @cached_property
    def _s3(self) -> Any:
        return aws.client("s3", self.wire.settings.region)

    def line(self, key: str, body: Raw) -> dict[str, Any]:
        return {"recordId": key, "modelInput": body}

    def submit(self, submission: Submission, lines: list[bytes]) -> str:
        name, settings = submission.name, self.wire.settings
        bucket, key = aws.split_s3_url(source := f"{self._folder}/{name}/requests.jsonl")
        with aws.attempt(self._folder):
            self._s3.put_object(Bucket=bucket, Key=key, Body=b"\n".join([*lines, b""]))
        with aws.attempt(_WHAT):
            job = self._bedrock.create_model_invocation_job(
                jobName=name,
                clientRequestToken=name,
                roleArn=settings.batch_role,
                modelId=settings.model_id,
                modelInvocationType="Converse",
                inputDataConfig={"s3InputDataConfig": {"s3Uri": source}},
                outputDataConfig={"s3OutputDataConfig": {"s3Uri": f"{self._folder}/{name}/replies/"}},
            )
        return str(job["jobArn"])

    def find(self, submission: Submission, others: Collection[str]) -> str | None:
        with aws.explained(_WHAT):
            pages = self._bedrock.get_paginator("list_model_invocation_jobs").paginate(nameContains=submission.name)
            arns = (job["jobArn"] for page in pages for job in page.get("invocationJobSummaries", ()))
            return next((arn for arn in arns if arn not in others), None)

    def poll(self, batch_id: str) -> Ended | None:
        with aws.explained(_WHAT):
            job = self._bedrock.get_model_invocation_job(jobIdentifier=batch_id)
        if job["status"] not in _ENDED:
            return None
        folder = job["outputDataConfig"]["s3OutputDataConfig"]["s3Uri"]
        return Ended(self._results(folder), ": ".join(filter(None, [job["status"], job.get("message")])))

    def _results(self, folder: str) -> Iterator[Result]:
        bucket, prefix = aws.split_s3_url(folder)
        with aws.explained(folder):
            for page in self._s3.get_paginator("list_objects_v2").paginate(Bucket=bucket, Prefix=prefix):
                for key in (each["Key"] for each in page.get("Contents", ()) if each["Key"].endswith(".jsonl.out")):
                    lines = self._s3.get_object(Bucket=bucket, Key=key)["Body"].iter_lines(2**20)
                    for line in decoded(lines, _Line):
                        reply = bytes(line.model_output)
                        yield Result(
                            line.record_id, None if reply in (b"", b"null") else reply, bytes(line.error).decode()
                        )
