"""Signed HTTP calls to AWS. boto3 itself blocks a thread for each call, and costs several times the CPU."""

import re
from collections.abc import Mapping
from typing import Any

from eval_pipeline import aws
from eval_pipeline.errors import InputError
from eval_pipeline.models import ModelSetupError
from eval_pipeline.models.settings import ModelSettings
from eval_pipeline.models.wire import HttpWire
from eval_pipeline.settings import SettingError
from eval_pipeline.sigv4 import Signer

# AWS repeats the signed headers, the session token among them, when a signature is wrong.
_SIGNED_HEADERS = re.compile(r"The Canonical String.*", re.DOTALL)


class AwsWire(HttpWire):
    def __init__(self, settings: ModelSettings, service: str, signing_name: str, key_variable: str = "") -> None:
        self._signer = Signer(signing_name, settings.region, settings.model)
        if not self._signer.region:
            raise SettingError(f"{settings.model} needs a Region. Set `region` or AWS_REGION.", "model")
        client = aws.client(service, settings.region, settings.base_url)
        super().__init__(settings, client.meta.endpoint_url, key_variable)

    def headers(self, method: str, url: str, body: Any) -> Mapping[str, str]:
        if self.key:
            return {"Authorization": f"Bearer {self.key}"}
        try:
            return self._signer.headers(method, url, body or b"")
        except InputError as error:
            raise ModelSetupError(str(error)) from None

    def refusal(self, status: int, said: str, retry_after: str | None) -> Exception:
        return super().refusal(status, _SIGNED_HEADERS.sub("", said), retry_after)
