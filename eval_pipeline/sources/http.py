"""Requests to a JSON API: bounded retries, no redirects, and failures that name their cause."""

import re
import ssl
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import quote, unquote, urlencode
from urllib.request import getproxies, proxy_bypass

import msgspec
import urllib3

from eval_pipeline.errors import IncompleteError, InputError, PipelineError
from eval_pipeline.retry import Patience, TransientError, is_transient
from eval_pipeline.settings import SettingError
from eval_pipeline.sources.settings import HttpSettings
from eval_pipeline.traces.surrogates import mend_surrogates

T = TypeVar("T")
# Gives the headers that authenticate a request, from its method, address and body.
Signer = Callable[[str, str, bytes | None], Mapping[str, str]]

_MAX_REPLY_BYTES = 512 * 2**20


class RefusedError(InputError):
    """The server answered with a status that asking again would not change."""

    def __init__(self, message: str, status: int, body: bytes) -> None:
        super().__init__(message)
        self.status, self.body = status, body


class BusyError(TransientError):
    """The server is there, and has no room for this request now."""


def basic_auth(user: str, password: str) -> Signer:
    headers = urllib3.make_headers(basic_auth=f"{user}:{password}", basic_auth_encoding="utf-8")
    return lambda method, url, body: headers


class Http:
    """Safe to share between threads."""

    def __init__(
        self, product: str, settings: HttpSettings, folder: Path, sign: Signer | None, keys: str, patience: Patience
    ) -> None:
        """`keys` names the settings to check when the server refuses the credentials."""
        try:
            address = urllib3.util.parse_url(settings.url)
        except ValueError:
            raise SettingError("'url' is not a valid address.", "url") from None
        if sign is None and address.auth:
            user, _, password = address.auth.partition(":")
            sign = basic_auth(unquote(user), unquote(password))
        self.url = address._replace(auth=None, query=None, fragment=None).url.rstrip("/")
        self.name = f"{product} at {self.url}"
        self._sign, self._keys, self._patience = sign, keys, patience
        options = _tls(settings.verify, folder) if address.scheme == "https" else {}
        options |= {"timeout": urllib3.Timeout(connect=min(settings.timeout, 10), read=settings.timeout), "maxsize": 64}
        proxy = None if proxy_bypass(address.netloc or "") else getproxies().get(address.scheme or "")
        self._pool = _through(proxy, options) if proxy else urllib3.PoolManager(**options)

    def request(self, method: str, path: str, reply: type[T], query: Any = (), body: Any = None) -> T:
        return self.retrying(lambda: self.decode(self.send(method, path, query, body), reply))

    def retrying(self, attempt: Callable[[], T]) -> T:
        try:
            return self._patience.retrying(attempt)
        except TransientError as error:
            raise self.failure(error) from None

    def failure(self, error: TransientError) -> IncompleteError:
        return IncompleteError(f"{self.name} {str(error).rstrip('.')}.")

    def send(self, method: str, path: str, query: Any = (), body: Any = None, **headers: str) -> bytes:
        url = f"{self.url}{path}{'?' if query else ''}{urlencode(query, quote_via=quote)}"
        content = None if body is None else msgspec.json.encode(body)
        headers = {name.replace("_", "-"): value for name, value in headers.items()}
        headers |= {"content-type": "application/json"} if content else {}
        headers |= self._sign(method, url, content) if self._sign else {}
        try:
            response = self._pool.request(
                method, url, body=content, headers=headers, retries=False, redirect=False, preload_content=False
            )
            try:
                data = _content(response)
            finally:
                response.release_conn()
        except urllib3.exceptions.HTTPError as error:
            raise self._unreachable(error) from None
        if is_transient(response.status):
            kind = BusyError if response.status == 429 else TransientError
            raise kind(f"keeps answering {_said(response.status, data)}", response.headers.get("Retry-After"))
        if response.status >= 300:
            raise RefusedError(self._refusal(response, data), response.status, data)
        return data

    def decode(self, data: bytes, reply: type[T]) -> T:
        try:
            return msgspec.json.decode(data or b"null", type=reply)
        except (ValueError, RecursionError) as error:
            if mended := mend_surrogates(data):
                return self.decode(mended, reply)
            if data.lstrip().startswith(b"<"):
                raise InputError(f"{self.name} answered with a web page, not with JSON: check `url`.") from None
            raise TransientError(f"sent a reply that is cut off or malformed ({error})") from None

    def _refusal(self, response: urllib3.BaseHTTPResponse, data: bytes) -> str:
        if response.status == 401:
            return f"{self.name} refused the credentials: check {self._keys}."
        if response.status < 400:
            target = response.headers.get("Location", "another address").partition("?")[0]
            return f"{self.name} redirects to {target}, and redirects are not followed: check `url`."
        if response.status == 403:
            return f"{self.name} answered {_said(403, data)}: check {self._keys}, and what they are allowed to do."
        return f"{self.name} answered {_said(response.status, data)}."

    def _unreachable(self, error: urllib3.exceptions.HTTPError) -> PipelineError | TransientError:
        cause: BaseException = error
        while inner := cause.__cause__ or next((each for each in cause.args if isinstance(each, Exception)), None):
            cause = inner
        if isinstance(cause, ssl.SSLCertVerificationError):
            return InputError(
                f"{self.name} has a certificate that is not trusted ({cause.verify_message}): "
                "set `verify` to the file of its authority."
            )
        if isinstance(cause, ssl.SSLError) and cause.reason in ("WRONG_VERSION_NUMBER", "RECORD_LAYER_FAILURE"):
            return InputError(f"{self.name} does not speak TLS: check whether `url` should start with http://.")
        if isinstance(cause, TimeoutError):
            return TransientError("did not answer in time")
        if isinstance(cause, OSError):
            return TransientError(f"cannot be reached: {cause.strerror or cause}")
        return TransientError("sent a reply that is cut off")


def _content(response: urllib3.BaseHTTPResponse) -> bytes:
    if 0 < (response.length_remaining or 0) <= _MAX_REPLY_BYTES and "Content-Encoding" not in response.headers:
        return response.read()  # with no limit, urllib3 makes no copy
    data = response.read(_MAX_REPLY_BYTES)
    if response.read(1):  # this also notices a reply that is shorter than it claimed
        response.close()
        raise TransientError(f"sent a reply over the limit of {_MAX_REPLY_BYTES >> 20} MB")
    return data


def _tls(verify: bool | str, folder: Path) -> dict[str, Any]:
    if isinstance(verify, bool):
        return {} if verify else {"cert_reqs": "CERT_NONE"}
    try:
        return {"ssl_context": ssl.create_default_context(cafile=folder / Path(verify).expanduser())}
    except OSError:
        raise SettingError("'verify' should be true, false, or a PEM file of certificates.", "verify") from None


def _through(proxy: str, options: dict[str, Any]) -> urllib3.PoolManager:
    address = urllib3.util.parse_url(proxy if "://" in proxy else f"http://{proxy}")
    headers = urllib3.make_headers(proxy_basic_auth=address.auth and unquote(address.auth))
    return urllib3.ProxyManager(address.url, proxy_headers=headers, **options)


def _said(status: int, data: bytes) -> str:
    """A status with the server's own reason, on one short line."""
    data = data.partition(b"The Canonical String")[0]  # AWS repeats the signed headers, the session token among them
    reason = re.search(rb'"(?:reason|message|error)"\s*:\s*"((?:[^"\\]|\\.){1,500})', data, re.IGNORECASE)
    text = " ".join(reason[1].decode(errors="replace").replace('\\"', '"').split()).rstrip(".") if reason else ""
    return f"{status} ({text})" if text else str(status)
