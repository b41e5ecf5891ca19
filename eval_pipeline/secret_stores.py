"""Secrets that the configuration names in AWS Parameter Store or Secrets Manager."""

import json
from collections.abc import Callable
from typing import Any

from eval_pipeline.errors import InputError

# Makes a boto3 client from a service's name and a region. Under Dagster, a resource supplies it.
AwsClients = Callable[[str, str | None], Any]


def default_clients(service: str, region: str | None) -> Any:
    from eval_pipeline import aws

    return aws.client(service, region)


def look_up(store: str, reference: str, clients: AwsClients) -> str:
    """The value of `NAME`, or of `NAME#KEY` in a secret that is a JSON object. An ARN gives its own region."""
    from eval_pipeline.aws import explained, region_of

    name, _, key = reference.partition("#")
    what = f"the {'parameter' if store == 'ssm' else 'secret'} {name}"
    with explained(what):
        client = clients(store, region_of(name))
        missing = client.exceptions.ParameterNotFound if store == "ssm" else client.exceptions.ResourceNotFoundException
        try:
            if store == "ssm":
                value = client.get_parameter(Name=name, WithDecryption=True)["Parameter"]["Value"]
            else:
                value = client.get_secret_value(SecretId=name).get("SecretString")
        except missing:
            raise InputError(f"{what} does not exist in {client.meta.region_name}.") from None
    if value is None:
        raise InputError(f"{what} is binary, and should be text.")
    if not key:
        return str(value).strip()
    try:
        fields = json.loads(value)
    except ValueError:
        fields = None
    if not isinstance(fields, dict) or fields.get(key) is None:
        raise InputError(f"{what} is not a JSON object with the key '{key}'.")
    return str(fields[key])
