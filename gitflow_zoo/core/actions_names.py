"""The names in GitHub Actions that the engine, the generated workflows and `zoo doctor` share."""

ENGINE_WORKFLOW_FILE = "zoo-engine.yml"
RELAY_WORKFLOW_FILE = "zoo-relay.yml"
SWEEP_WORKFLOW_FILE = "zoo-sweep.yml"

DELIVERY_TOKEN_SECRET = "ZOO_TOKEN"
APP_ID_VARIABLE, APP_KEY_VARIABLE = DELIVERY_APP_SECRETS = ("ZOO_APP_ID", "ZOO_APP_KEY")
DELIVERY_SECRETS = (DELIVERY_TOKEN_SECRET, *DELIVERY_APP_SECRETS)
"""The optional credentials for deliveries. Unlike with `GITHUB_TOKEN`, their pushes start the repository's CI."""
