"""What every way of reaching a model offers, and what those over HTTP share."""

import os
import re
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from typing import Any
from urllib.request import getproxies, proxy_bypass

import aiohttp
import msgspec
from yarl import URL

from eval_pipeline.models import DeadlineError, ModelError, ModelSetupError, Reply, Request, UnansweredError
from eval_pipeline.models.failures import AwayError, DroppedError, failure
from eval_pipeline.models.settings import ModelSettings
from eval_pipeline.retry import TransientError

_MAX_REPLY_BYTES = 16 * 2**20
_LOGIN = re.compile(r"(?<=://)[^/\s]*@")  # in the address of a server or a proxy


class Wire(ABC):
    marks_cache = False  # the provider caches a prompt only up to a marked point
    caps_output = True  # a request can set its own limit of output tokens
    chats = True  # it takes any text, and every call uses some tokens

    def __init__(self, settings: ModelSettings) -> None:
        self.settings = settings
        self.name = settings.model  # as rows show it
        self.price_names = (settings.model, settings.model_id)
        self.max_tokens = settings.max_tokens

    @abstractmethod
    async def send(self, request: Request, max_tokens: int) -> Reply:
        """One attempt. The reply's usage has no cost yet."""

    @abstractmethod
    async def check(self) -> str:
        """Tries what can be tried for free, and says what came of it."""

    async def close(self) -> None:  # noqa: B027 - not every wire holds connections
        pass


class HttpWire(Wire):
    """One request builder serves live calls and batches."""

    path: str

    def __init__(self, settings: ModelSettings, base_url: str, key_variable: str) -> None:
        super().__init__(settings)
        self.base_url = base_url.rstrip("/")
        given = settings.api_key
        self.key = (os.getenv(key_variable, "") if given is None else given.get_secret_value()).strip()
        self._http: aiohttp.ClientSession | None = None

    @abstractmethod
    def headers(self, method: str, url: str, body: Any) -> Mapping[str, str]: ...

    @abstractmethod
    def body(self, request: Request, max_tokens: int) -> dict[str, Any]: ...

    @abstractmethod
    def decode(self, body: bytes) -> Reply: ...

    def encode(self, request: Request, max_tokens: int) -> bytes:
        return msgspec.json.encode(_merged(self.body(request, max_tokens), self.settings.parameters))

    def reply(self, body: bytes) -> Reply:
        try:
            return self.decode(body)
        except (ValueError, IndexError, RecursionError):
            said = self._scrub(body[:1000].decode(errors="replace"))[:200]
            raise UnansweredError(f"The model server's reply is not in its format: {said!r}") from None

    def framing(self, request: Request) -> tuple[str, bool]:
        """The system prompt, and whether the provider is to enforce the schema."""
        if request.schema is None:
            return request.system, False
        native = self.settings.structured_output and request.schema.native is not None
        return request.schema.told(request.system, native), native

    def refusal(self, status: int, said: str, retry_after: str | None) -> Exception:
        return failure(status, self._scrub(said), retry_after)

    async def send(self, request: Request, max_tokens: int) -> Reply:
        return self.reply(await self.call("POST", self.path, self.encode(request, max_tokens)))

    async def call(self, method: str, path: str, body: Any = None, **options: Any) -> bytes:
        async with self.response(method, path, body, **options) as response:
            return await _content(response)

    @asynccontextmanager
    async def response(
        self, method: str, path: str, body: Any = None, **options: Any
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        """A successful reply, still to be read. Any other outcome is raised as one of the package's errors."""
        url = self.base_url + path
        headers = self.headers(method, url, body)
        if isinstance(body, bytes):
            headers = {**headers, "Content-Type": "application/json"}
        try:
            # A redirect would send the transcript to a host that the configuration does not name.
            async with (self._http or self._connect()).request(
                method, URL(url, encoded=True), data=body, headers=headers, allow_redirects=False, **options
            ) as response:
                if response.status >= 300:
                    said = (await _content(response)).decode(errors="replace")
                    raise self.refusal(response.status, said, response.headers.get("Retry-After"))
                yield response
        except TimeoutError:
            raise DeadlineError(self.settings.timeout) from None
        except aiohttp.ClientSSLError as error:
            raise ModelSetupError(f"There is no secure connection to the model server: {error}") from None
        except ValueError as error:
            raise ModelSetupError(f"The model's address or key cannot be used ({type(error).__name__}).") from None
        except aiohttp.ClientError as error:
            unsent = isinstance(error, aiohttp.ClientConnectorError | aiohttp.ClientHttpProxyError)
            kind = AwayError if unsent else DroppedError
            raise kind(self._scrub(f"The model server cannot be reached: {error}")) from None

    async def status_of(self, method: str, path: str, body: bytes | None = None) -> tuple[int, str]:
        """The status and text of a reply, whatever they are."""
        url = self.base_url + path
        try:
            async with (self._http or self._connect()).request(
                method,
                URL(url, encoded=True),
                data=body,
                headers=self.headers(method, url, body),
                allow_redirects=False,
            ) as response:
                return response.status, self._scrub((await _content(response)).decode(errors="replace"))
        except (aiohttp.ClientError, TimeoutError, ValueError, TransientError) as error:
            raise ModelError(self._scrub(f"{self.name} cannot be reached: {str(error) or 'timed out'}")) from None

    async def check_list(self, path: str, key_variable: str) -> str:
        """Asks for the list of models."""
        status, said = await self.status_of("GET", path)
        if status == 401:
            raise ModelSetupError(f"The server of {self.name} refused the key. Set `api_key` or {key_variable}.")
        if status != 200:
            return f"{self.name}: the server answers ({status} for its list of models)"
        listed = self.settings.model_id in said  # a server with one model may take any name
        return f"{self.name}: the server answers{'' if listed else ', but does not list this model'}"

    async def close(self) -> None:
        http, self._http = self._http, None
        if http:
            await http.close()

    def _connect(self) -> aiohttp.ClientSession:
        address = URL(self.base_url)
        # Looked up once: aiohttp's own `trust_env` would do it in a thread for every call.
        proxy = (
            getproxies().get("https") if address.scheme == "https" and not proxy_bypass(address.host or "") else None
        )
        self._http = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0),
            timeout=aiohttp.ClientTimeout(total=self.settings.timeout),
            cookie_jar=aiohttp.DummyCookieJar(),
            proxy=proxy,
        )
        return self._http

    def _scrub(self, text: str) -> str:
        return _LOGIN.sub("", text.replace(self.key, "***") if len(self.key) > 4 else text)


async def _content(response: aiohttp.ClientResponse) -> bytes:
    content = bytearray()
    while chunk := await response.content.readany():
        content += chunk
        if len(content) > _MAX_REPLY_BYTES:
            raise ModelError("The model server's reply is over the limit of 16 MB.")
    return bytes(content)


def _merged(body: dict[str, Any], extra: Mapping[str, Any]) -> dict[str, Any]:
    for key, value in extra.items():
        both = isinstance(value, dict) and isinstance(body.get(key), dict)
        body[key] = _merged(dict(body[key]), value) if both else value
    return body
