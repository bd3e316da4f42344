"""How to reach the account and the cluster. These settings shape no decision, and stay out of the log."""

from dunnage.schema.settings import PositiveDuration, SettingsGroup, setting


class Ec2Settings(SettingsGroup):
    aws_region: str = setting("", "by default that of the AWS configuration", pattern=r"^[a-z0-9-]*$")
    interruption_queue: str = setting("", "the name or URL of the SQS queue of interruption notices")
    isolated_vpc: bool = setting("false", "do not call the Pricing API, which has no VPC endpoint in most regions")
    price_refresh_interval: PositiveDuration = setting("12h", "how often types and prices are read")
    subnet_refresh_interval: PositiveDuration = setting("1m", "how often every selector of a node class is resolved")
    cluster_endpoint: str = setting("", "the API server's URL for new nodes; by default from EKS")
    cluster_ca_bundle: str = setting("", "its certificate authority in base64; by default from EKS")
    cluster_cidr: str = setting("", "the range of service addresses; by default from EKS")
    cluster_version: str = setting(
        "", "such as 1.34, to find an alias's images; by default from EKS", pattern=r"^([0-9]+\.[0-9]+)?$"
    )
