import warnings
from typing import Any

import dagster as dg
from dagster_aws.utils import ResourceWithBoto3Configuration
from pydantic import Field

_OF_THE_SESSION = {"region_name", "profile_name", "max_attempts"}


class AwsResource(ResourceWithBoto3Configuration):
    """The clients of sources, secrets, alerts and metrics. What is left unset comes from the usual AWS variables."""

    # dagster-aws's own default, True, would override AWS_CA_BUNDLE.
    verify: bool | None = Field(default=None, description="Whether to verify certificates. By default they are.")

    def client(self, service: str, region: str | None = None) -> Any:
        """From dagster-aws's resource for the service. It has none that reads logs or publishes, so those are ours."""
        from botocore.config import Config

        from eval_pipeline import aws

        settings = {name: getattr(self, name) for name in ResourceWithBoto3Configuration.model_fields}
        settings["region_name"] = region = aws.region_or_usual(region or self.region_name)
        with aws.making(service):
            if resource := _resource_for(service):
                with warnings.catch_warnings(action="ignore", category=dg.BetaWarning):  # users cannot act on it
                    return resource(**settings).get_client()
            own = {name: value for name, value in settings.items() if name not in _OF_THE_SESSION}
            config = aws.CONFIG.merge(Config(retries={"mode": "standard", "max_attempts": self.max_attempts}))
            return aws.session(region, self.profile_name).client(service, config=config, **own)


def _resource_for(service: str) -> Any:
    """Each is imported only when it is used, as they are slow to import."""
    match service:
        case "s3":
            from dagster_aws.s3 import S3Resource

            return S3Resource
        case "ssm":
            from dagster_aws.ssm import SSMResource

            return SSMResource
        case "secretsmanager":
            from dagster_aws.secretsmanager import SecretsManagerResource

            return SecretsManagerResource
    return None
