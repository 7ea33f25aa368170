"""Tokens and OpenID Connect, as the config gives them."""

import hashlib
from typing import Annotated, Literal

from pydantic import AfterValidator, Field

from thinkmeter.files import Section

Role = Literal["ingest", "read", "admin"]


class Token(Section):
    name: str = Field(min_length=1, max_length=100)
    """Stands in the audit trail for whoever uses it."""
    role: Role
    """`ingest` sends spans and outcomes, `read` sees everything, and `admin` does both and makes changes."""
    sha256: Annotated[str, Field(pattern="^[0-9a-fA-F]{64}$"), AfterValidator(str.lower)]
    """The token's SHA-256 digest, in hex."""


class Oidc(Section):
    issuer: str = Field(pattern=r"^(https://|http://(127\.0\.0\.1|localhost)[:/])")
    """The provider's address. Register `<public_url>/login/callback` with it."""
    client_id: str
    """From the provider."""
    client_secret_env: str = "THINKMETER_OIDC_SECRET"
    """The environment variable that holds the client secret."""
    scopes: str = "openid profile email"
    """Some providers send groups only for a further scope."""
    groups_claim: str = "groups"
    """The claim that lists a person's groups."""
    roles: dict[str, Literal["read", "admin"]] = Field(min_length=1)
    """The role of each group. A person in none of them is refused."""


def digest(token: str) -> str:
    return hashlib.sha256(token.encode()).hexdigest()
