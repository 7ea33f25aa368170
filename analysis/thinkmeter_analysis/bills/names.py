"""Providers and accounts, however a person typed them."""

import re
import unicodedata
from collections.abc import Collection
from functools import lru_cache

from thinkmeter.providers import PUBLIC_PROVIDERS, provider_name
from thinkmeter_analysis.words import listed
from thinkmeter_analysis.workspace import Workspace
from thinkmeter_schema.query.query import Query

_COMPANY_FORMS = ("inc", "llc", "ltd", "pbc", "gmbh", "sas")


@lru_cache(maxsize=4096)
def _key(name: str) -> str:
    """Without case, spaces and punctuation. Only between two digits does a mark matter."""
    return re.sub(r"(?<!\d)[\W_]+|[\W_]+(?!\d)", "", unicodedata.normalize("NFKC", name).casefold()) or name


class Names:
    """Gives all spellings of a name one: that of the calls, or else the first that it was asked for."""

    def __init__(self, workspace: Workspace) -> None:
        self._providers = {_key(name): name for name in PUBLIC_PROVIDERS}
        self._spellings: dict[str, str] = {}
        self._accounts: dict[tuple[str, str], str] = {}
        self.of_calls: dict[str, set[str]] = {}
        """The accounts that each provider's calls name. The empty one stands for calls that name none."""
        for row in workspace.rows(Query(("calls",), ("provider", "account"), with_replay=True)):
            if row["provider"]:
                provider = self.provider(row["provider"])
                self.of_calls.setdefault(provider, set()).add(self.account(provider, row["account"] or ""))

    def provider(self, spelling: str) -> str:
        if spelling not in self._spellings:
            self._spellings[spelling] = self._find_provider(spelling)
        return self._spellings[spelling]

    def _find_provider(self, spelling: str) -> str:
        words = [word for word in re.findall(r"[^\W_]+", spelling.lower()) if word not in _COMPANY_FORMS]
        for name in map(provider_name, (spelling, "_".join(words), "-".join(words), "".join(words))):
            if _key(name) in self._providers:
                return self._providers[_key(name)]
        return self._providers.setdefault(_key(provider_name(spelling)), provider_name(spelling))

    def account(self, provider: str, spelling: str) -> str:
        return self._accounts.setdefault((provider, _key(spelling)), spelling)

    def has_calls(self, provider: str, spelling: str) -> bool:
        return self.account(provider, spelling) in self.of_calls.get(provider, ())

    def known_providers(self) -> str:
        return f"Calls have gone to {listed(sorted(self.of_calls))}" if self.of_calls else "No call is stored yet"

    def unmatched(self, provider: str, accounts: Collection[str]) -> str:
        """What to tell someone whose bill for these accounts meets no call."""
        if provider not in self.of_calls:
            return f"No call has the provider {provider!r}. {self.known_providers()}."
        return (
            f"No call to {provider} has the account {listed(sorted(map(repr, accounts)), last_word='or')}. "
            f"Its calls have {accounts_in_words(self.of_calls[provider])}."
        )


def accounts_in_words(names: Collection[str]) -> str:
    return listed([name or "(no account)" for name in sorted(names)])
