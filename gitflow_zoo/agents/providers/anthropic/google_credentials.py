"""Loads a Google credentials document, without the default chain that probes the metadata server."""

from collections.abc import Callable

from google.auth import identity_pool, impersonated_credentials
from google.auth.credentials import Credentials
from google.oauth2 import credentials as user_credentials
from google.oauth2 import service_account

_SCOPES = ["https://www.googleapis.com/auth/cloud-platform"]
_LOADERS_BY_TYPE: dict[str, Callable[..., Credentials]] = {
    "service_account": service_account.Credentials.from_service_account_info,
    "authorized_user": user_credentials.Credentials.from_authorized_user_info,
    "external_account": identity_pool.Credentials.from_info,
    "impersonated_service_account": impersonated_credentials.Credentials.from_impersonated_service_account_info,
}


def load_google_credentials(document: object) -> Credentials:
    """Return the credentials in the decoded JSON `document`. Raise `ValueError` if its type is not supported."""
    if not isinstance(document, dict) or document.get("type") not in _LOADERS_BY_TYPE:
        raise ValueError(f"the credentials must be a JSON object whose `type` is one of {', '.join(_LOADERS_BY_TYPE)}")
    return _LOADERS_BY_TYPE[document["type"]](document, scopes=_SCOPES)
