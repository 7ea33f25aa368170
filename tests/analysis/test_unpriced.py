"""The config lines that are offered for unpriced calls, pasted as a user would."""

import re
import tomllib
from decimal import Decimal

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.spans import NOON, call
from thinkmeter_analysis.words import toml_text
from thinkmeter_schema.errors import Invalid
from thinkmeter_service.config import load_config

PROFILE = "arn:aws:bedrock:us-east-1:123456789012:application-inference-profile/a1b2"
NO_TOKENS = {"input_tokens": None, "output_tokens": None}


def using(unit, quantity, operation, model):
    return {
        "attributes": {f"thinkmeter.usage.{unit}": quantity},
        "operation": operation,
        "request_model": model,
    } | NO_TOKENS


# Each with its cost when every rate is 3. A call has 1,000 tokens each way unless it says otherwise.
CALLS = [
    ({"provider": None, "request_model": "own-model"}, "0.006"),
    ({"provider": "Our GPU", "request_model": "Own-Model"}, "0.006"),
    ({"provider": "own.responses.chat", "request_model": "own-model"}, "0.006"),
    *(
        ({"request_model": name}, "0.006")
        for name in ("a\x7fb\n", "😀\u2028\xa0İ", 'q"\\[[x]]#', "*", "m?[a-z]", "x" * 300)
    ),
    ({"request_model": "asked-for", "model": "Served-2026-01-02"}, "0.006"),
    ({"request_model": "embedder", "operation": "embeddings", "output_tokens": None}, "0.003"),
    ({"request_model": "drawn-by-token", "operation": "image_generation"}, "0.006"),
    (using("images", 2, "image_generation", "painter"), "0.006"),
    (using("images", 4, "image_edit", "painter"), "0.012"),
    (using("input_images", 5, "embeddings", "eye"), "0.015"),
    (using("audio_seconds", 1800, "transcription", "ear"), "1.5"),
    (using("audio_seconds", 1200, "speech", "voice-by-time"), "1"),
    (using("input_characters", 2000, "speech", "voice"), "0.006"),
    ({"request_model": "voice", "operation": "speech"}, "0.006"),
    (using("input_document_pages", 7, "ocr", "reader"), "0.021"),
    (using("rerank_searches", 1, "rerank", "ranker"), "0.003"),
    (using("output_image_tokens", 9, "image_generation", "odd"), "0.003"),
    # An alias must leave another provider's model of the same name alone.
    ({"provider": "azure", "request_model": "Prod"}, "0.006"),
    ({"provider": "ollama", "request_model": "prod"}, "0.006"),
    ({"provider": "bedrock", "request_model": PROFILE}, "0.006"),
]


def test_pasted_lines_load_and_price_every_call(serve, tmp_path):
    service, file, pasted = serve(), tmp_path / "thinkmeter.toml", ""
    service.send(*(call(at=NOON + number, **given) for number, (given, _) in enumerate(CALLS)))
    # The model behind an alias has no price either, so its lines are offered second.
    for blanks in (
        r"\.input_mtok: fill in a number.*aliases\[1\]\.model: fill in the model",
        r"\.output_mtok: fill in",
    ):
        offered = "".join(row["config"] for row in service.get("unpriced")["rows"])
        file.write_text(pasted + offered)
        with pytest.raises(Invalid, match=blanks):
            load_config(file)
        pasted += re.sub(r'(?m)^(\w+) = ""', r"\1 = 3", offered.replace('\nmodel = ""', '\nmodel = "tuned"'))
        file.write_text(pasted)
        config = load_config(file)
        service.close()
        service = serve(service.store.database, prices=config.prices, aliases=config.aliases)
        service.service.keep_prices()
    assert service.get("unpriced")["rows"] == []
    assert [Decimal(row["cost_usd"]) for row in service.calls()] == [Decimal(usd) for _, usd in CALLS]
    # New calls are priced as they arrive. A price for calls with no provider is for no others, and `*` is only a name.
    service.send(*(call(at=NOON + 100 + number, **given) for number, (given, _) in enumerate(CALLS)))
    service.send(call(request_model="own-model"))
    assert service.total("cost_usd,unpriced_calls") == {
        "cost_usd": f"{(2 * sum(Decimal(usd) for _, usd in CALLS)).normalize():f}",
        "unpriced_calls": 1,
    }


@given(st.text() | st.text("\x00\x7f\\\"'\n😀"))
def test_any_text_reads_back_from_toml(text):
    assert tomllib.loads(f"name = {toml_text(text)}") == {"name": text}
