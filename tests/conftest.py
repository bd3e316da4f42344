import os

from hypothesis import HealthCheck, settings

from dunnage.assembly.settings import GROUPS

pytest_plugins = ["support.buses", "support.ec2", "support.nats", "support.site", "support.toys"]

# Nothing may reach a real account or cluster, nor depend on the settings of whoever runs the tests.
for name in [name for name in os.environ if name.startswith(("AWS_", "KUBERNETES_"))]:
    del os.environ[name]
for name in (name.upper() for group in GROUPS for name in group.model_fields):
    os.environ.pop(name, None)
os.environ.update(
    AWS_ACCESS_KEY_ID="testing",
    AWS_SECRET_ACCESS_KEY="testing",
    AWS_EC2_METADATA_DISABLED="true",
    AWS_CONFIG_FILE=os.devnull,
    AWS_SHARED_CREDENTIALS_FILE=os.devnull,
    KUBECONFIG=os.devnull,
)

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, suppress_health_check=[HealthCheck.too_slow]
)
settings.load_profile("seeded")
