"""A GitHub App that is installed in the fake GitHub's repository."""

from datetime import timedelta

import jwt
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa

from tests.fakes.github.routes import REPOSITORY_PATH_TEMPLATE, register_route
from tests.fakes.github.serializers import serialize_timestamp

APP_LOGIN = "zoo-app[bot]"


def install_app(github):
    """Install an App with write access, and return the environment variables that authenticate as it."""
    private_key = rsa.generate_private_key(65537, 2048)

    def authenticate(token):
        try:
            jwt.decode(token, private_key.public_key(), ["RS256"], options={"verify_iat": False})
        except jwt.InvalidTokenError:
            return None
        return github.users[APP_LOGIN]

    github.add_user(APP_LOGIN)
    github.authenticate_jwt = authenticate
    key_format = serialization.Encoding.PEM, serialization.PrivateFormat.TraditionalOpenSSL
    return {
        "ZOO_APP_ID": "12",
        "ZOO_APP_KEY": private_key.private_bytes(*key_format, serialization.NoEncryption()).decode(),
    }


@register_route("GET", REPOSITORY_PATH_TEMPLATE + "/installation")
def get_installation(context):
    return {"id": 7}


@register_route("POST", "/app/installations/{installation_id}/access_tokens", 201)
def create_access_token(context, installation_id):
    return {
        "token": context.user.token,
        "expires_at": serialize_timestamp(context.github.get_time() + timedelta(hours=1)),
    }
