"""A lock on S3: an object that its holder keeps rewriting, and that anyone may take over once it stops."""

import logging
import random
import threading
import time
import uuid
from contextlib import suppress
from email.utils import parsedate_to_datetime
from typing import Any, Self

from eval_pipeline.errors import IncompleteError, PipelineError
from eval_pipeline.lake.objects import Objects, Refused

log = logging.getLogger(__name__)

SECONDS = 30.0
_LONGEST_PAUSE = 1.0
_SAY_AFTER = 10.0


class Lease:
    """No two machines' clocks are compared: the holder times itself, and a waiter goes by the server's times."""

    def __init__(self, objects: Objects, name: str) -> None:
        self._objects, self._name, self._path = objects, name, f"_state/locks/{name}"
        self._holder, self._seconds = uuid.uuid4().hex, SECONDS
        self._etag: str | None = None
        self._renewed = (0.0, 0.0)
        self._renewing = threading.Lock()
        self._released = threading.Event()

    def __enter__(self) -> Self:
        waited, taken = 0.0, self._write()
        while not taken:
            found = self._objects.head(self._path)
            if found is None or _expired(found):
                self._etag = found and found["ETag"]
                taken = self._write()
            if not taken:
                pause = random.uniform(0.5, 1) * min(0.05 + waited / 4, _LONGEST_PAUSE)
                if waited < _SAY_AFTER <= waited + pause:
                    log.warning("Waiting for another writer of %s in %s.", self._name, self._objects.root)
                time.sleep(pause)
                waited += pause
        threading.Thread(target=self._keep, daemon=True).start()
        return self

    def __exit__(self, failure: object, *_: object) -> None:
        self._released.set()
        if failure:  # Ctrl-C must not wait for a server that is away, and the lease runs out by itself
            with suppress(Refused, PipelineError):
                self._objects.call_once("delete_object", self._path, IfMatch=self._etag)
            return
        self.check()  # so that a caller never goes on as if all its writes had stood
        with self._renewing, suppress(Refused):
            self._objects.call("delete_object", self._path, IfMatch=self._etag)

    def check(self) -> None:
        """Raises unless nobody else can have held the lock since it was taken."""
        if self._age() > self._seconds * 2 / 3 and not self._renew():
            raise IncompleteError(
                f"This run stalled for over {self._seconds:g} seconds, and another writer took over {self._name} in "
                f"{self._objects.root}. Nothing of theirs was overwritten; run the command again."
            )

    def _age(self) -> float:
        # The steady clock stops while a machine sleeps, and the other one can be set back.
        return max(time.monotonic() - self._renewed[0], time.time() - self._renewed[1])

    def _keep(self) -> None:
        while not self._released.wait(self._seconds / 4):
            with suppress(PipelineError):  # an outage may pass; a lost lease is reported by the next write
                self._renew()

    def _renew(self) -> bool:
        with self._renewing:
            return self._write()

    def _write(self) -> bool:
        """Replaces the version last seen. Each has other content, and so another ETag."""
        began = time.monotonic(), time.time()
        condition = {"IfMatch": self._etag} if self._etag else {"IfNoneMatch": "*"}
        metadata = {"holder": self._holder, "seconds": str(self._seconds)}
        try:
            reply = self._objects.call("put_object", self._path, Body=uuid.uuid4().hex, Metadata=metadata, **condition)
        except Refused:
            # A request whose reply was lost is sent again, and is then refused because of its own success.
            reply = self._objects.head(self._path)
            if reply is None or reply["Metadata"].get("holder") != self._holder or reply["ETag"] == self._etag:
                return False
            self._etag = reply["ETag"]
            return self._write()
        self._etag, self._renewed = reply["ETag"], began
        return True


def _expired(found: Any) -> bool:
    now = parsedate_to_datetime(found["ResponseMetadata"]["HTTPHeaders"]["date"])
    # Both times are rounded down to a second.
    return bool((now - found["LastModified"]).total_seconds() >= float(found["Metadata"].get("seconds", SECONDS)) + 1)
