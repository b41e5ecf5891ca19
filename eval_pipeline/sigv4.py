"""Signs the requests to AWS that boto3 does not send: those to models, and to OpenSearch."""

import hmac
import time
from collections.abc import Callable
from hashlib import sha256

from botocore.auth import SigV4Auth
from botocore.awsrequest import AWSRequest

from eval_pipeline import aws


class Signer:
    """Safe to share between threads. Credentials are found at the first request, as a dry run needs none."""

    def __init__(self, service: str, region: str | None, what: str) -> None:
        """`what` is how errors name the service."""
        with aws.explained(what):
            self._session = aws.session(region)
        self.region: str | None = self._session.region_name
        self._service, self._what = service, what
        self._last: tuple[object, Callable[[bytes], dict[str, str]]] | None = None

    def headers(self, method: str, url: str, body: bytes, signed: dict[str, str] | None = None) -> dict[str, str]:
        """Those that authenticate a request, and the `signed` ones. TransientError if credentials cannot be renewed."""
        alike, last = (method, url, signed, int(time.time())), self._last
        if not last or last[0] != alike:
            last = self._last = alike, self._prepared(AWSRequest(method, url, signed))
        return last[1](body)

    def _prepared(self, request: AWSRequest) -> Callable[[bytes], dict[str, str]]:
        """Signs any body for this second. Preparing the rest for each model call would take a third of its CPU."""
        with aws.attempt(self._what):
            credentials = self._session.get_credentials()
            frozen = credentials and credentials.get_frozen_credentials()
            (auth := SigV4Auth(frozen, self._service, self.region)).add_auth(request)
        headers = dict(request.headers.items())
        del request.headers["Authorization"]
        before_body = auth.canonical_request(request).rpartition("\n")[0]
        before_signature = headers["Authorization"].rpartition("=")[0]
        key = f"AWS4{frozen.secret_key}".encode()
        for part in auth.credential_scope(request).split("/"):
            key = hmac.digest(key, part.encode(), "sha256")

        def sign(body: bytes) -> dict[str, str]:
            text = auth.string_to_sign(request, f"{before_body}\n{sha256(body).hexdigest()}")
            return headers | {"Authorization": f"{before_signature}={hmac.digest(key, text.encode(), 'sha256').hex()}"}

        return sign
