"""Who may use the gateway, and whose calls theirs are."""

import hashlib
import json
import secrets
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated

from pydantic import AfterValidator, Field

from thinkmeter.files import Section, read_toml
from thinkmeter.loopback import names_loopback
from thinkmeter.policies.rules import Name
from thinkmeter_gateway.rejections import Rejection


class Token(Section):
    sha256: Annotated[str, Field(pattern="^[0-9a-fA-F]{64}$"), AfterValidator(str.lower)]
    tenant: Name | None = None
    team: Name | None = None


class _TokenFile(Section):
    tokens: list[Token] = []


class Tokens:
    def __init__(self, path: Path | None, secret: str | None) -> None:
        """`secret` is one more token, which fixes nothing. Raises a ValueError whose message is for the user."""
        tokens = read_toml(path, _TokenFile, ValueError).tokens if path else []
        if path and not tokens:
            raise ValueError(f"{path} has no [[tokens]]. Add one with `thinkmeter gateway token`")
        if secret and secret.strip():
            tokens = [*tokens, Token(sha256=_digest(secret))]
        self._fixed = {token.sha256: token.model_dump(exclude={"sha256"}, exclude_none=True) for token in tokens}
        if len(self._fixed) < len(tokens):
            raise ValueError(f"{path} has a token that is given twice")

    @property
    def are_needed(self) -> bool:
        return bool(self._fixed)

    def admit(self, headers: Mapping[str, str]) -> Mapping[str, str]:
        """The labels that the caller's token fixes. Raises a Rejection."""
        if not self._fixed:
            if not names_loopback(headers.get("host", "localhost")):
                raise Rejection(403, "bad_host", "without tokens, it answers only to localhost and loopback addresses")
            return {}
        secret = headers.get("thinkmeter-token", "")
        if (fixed := self._fixed.get(_digest(secret)) if secret else None) is None:
            cause = "is not one of its tokens" if secret else "is missing"
            raise Rejection(401, "bad_gateway_token", f"the header Thinkmeter-Token {cause}")
        return fixed


def add_token(path: Path, tenant: str | None, team: str | None) -> str:
    """Returns the secret. The file gets only its digest. Raises a ValueError whose message is for the user."""
    if path.exists():
        read_toml(path, _TokenFile, ValueError)
    secret = f"tmg_{secrets.token_urlsafe(32)}"
    entry = f'\n[[tokens]]\nsha256 = "{_digest(secret)}"\n'
    for key, name in {"tenant": tenant, "team": team}.items():
        if name is not None:
            if not (0 < len(name.strip()) <= 200 and name.isprintable()):
                raise ValueError(f"--{key} takes a name of 1 to 200 printable characters")
            entry += f"{key} = {json.dumps(name.strip(), ensure_ascii=False)}\n"
    try:
        with path.open("a", encoding="utf-8") as file:
            file.write(entry)
    except OSError as error:
        raise ValueError(f"{path}: {error.strerror}") from None
    return secret


def _digest(secret: str) -> str:
    return hashlib.sha256(secret.strip().encode(errors="surrogateescape")).hexdigest()
