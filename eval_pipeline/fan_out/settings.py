"""The keys that hand a backfill's work to other machines."""

import re
from typing import Annotated

from pydantic import AfterValidator, SecretStr

from eval_pipeline.settings import Settings


def _address(scheme: str, should: str) -> AfterValidator:
    def check(value: SecretStr) -> SecretStr:
        # `${` is a secret, or a variable that is not set. It is reported when the setting is first needed.
        if "${" in (address := value.get_secret_value()):
            return value
        if not re.match(f"{scheme}://", address):
            raise ValueError(should)
        # A client would take part of such a password for the host, and repeat it in its errors.
        if not re.fullmatch(r"[^/]+//([^@/?#\[\]\s]*@)?([\w.-]+|\[[\w:]+\])(:\d+)?([/?][^@#\s]*)?", address):
            raise ValueError(f"{should}, with any of @ / ? # [ ] in the password percent-encoded")
        return value

    return AfterValidator(check)


class ClusterSettings(Settings):
    broker: Annotated[SecretStr, _address("rediss?", "should be a Redis address: redis://:PASSWORD@HOST:6379/0")]
    """The Redis database that carries work to the workers."""
    database: Annotated[
        SecretStr,
        _address(
            r"postgres(?:ql)?(?:\+psycopg2)?",
            "should be a Postgres address, which all machines can share: postgresql://USER:PASSWORD@HOST:5432/NAME",
        ),
    ]
    """The Postgres database that holds Dagster's history."""
