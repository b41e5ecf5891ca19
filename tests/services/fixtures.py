"""A fixture for each service. A variable such as EVAL_OPENSEARCH_URL names one that is already running."""

import os
from contextlib import nullcontext

import pytest

from services import language_model, servers


def _service(name, start):
    @pytest.fixture(scope="session", name=f"{name}_url")
    def fixture():
        given = os.environ.get(f"EVAL_{name.upper()}_URL")
        with nullcontext(given) if given else start() as url:
            yield url

    return fixture


opensearch_url = _service("opensearch", servers.opensearch)
s3_url = _service("s3", servers.seaweedfs)
redis_url = _service("redis", servers.redis)
postgres_url = _service("postgres", servers.postgres)
moto_url = _service("moto", servers.moto)
llama_url = _service("llama", language_model.llama_server)
