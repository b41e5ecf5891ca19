"""Which server a model is at, as far as its answers may depend on that. One name can mean two models at two servers."""

from yarl import URL

from eval_pipeline.fingerprint import fingerprint
from eval_pipeline.lake.store import Store
from eval_pipeline.models.clients import Client
from eval_pipeline.models.wire import HttpWire, Wire

_THIS_MACHINE = {"localhost", "127.0.0.1", "::1", "0.0.0.0"}


def server_of(wire: Wire, is_judges: bool) -> str:
    """A fingerprint that no key or login is part of.

    The judge's own server may change its port on this machine. Any other keeps its port, so two local ones differ.
    """
    name = wire.settings.server_name or (wire.base_url if isinstance(wire, HttpWire) else "")
    if not name.lower().startswith(("http://", "https://")):
        return fingerprint(name)
    address = URL(name)
    host, port, path = address.host or "", address.explicit_port, address.path.rstrip("/").removesuffix("/v1")
    if wire.settings.provider in ("bedrock", "agentcore") and host.endswith(".amazonaws.com"):
        return fingerprint("aws")  # where an id is the same model in every Region
    if host in _THIS_MACHINE:
        host, port = "localhost", None if is_judges else port
    return fingerprint(host, None if address.is_default_port() else port, path)


def move_of(store: Store, client: Client) -> str | None:
    """What to tell the user, if this lake has used the model only at other servers."""
    if (known := store.names(_folder(client))) and client.server not in known:
        return (
            f"{client.name} is at another server than before, so its earlier verdicts are not reused. "
            "If it is the same model, set `server_name` to its old `base_url`."
        )
    return None


def note_use(store: Store, client: Client) -> None:
    if client.server not in store.names(_folder(client)):
        store.write(f"{_folder(client)}/{client.server}", b"")


def _folder(client: Client) -> str:
    return f"_state/servers/{fingerprint(client.name)}"
