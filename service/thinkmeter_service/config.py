"""Read `thinkmeter.toml`."""

from pathlib import Path

from thinkmeter.files import read_toml
from thinkmeter_analysis.settings import Settings
from thinkmeter_schema.errors import Invalid

DEFAULT_FILE = Path("thinkmeter.toml")


class Config(Settings):
    pass


def load_config(path: Path | None) -> Config:
    if path is None and not DEFAULT_FILE.exists():
        return Config()
    return read_toml(path or DEFAULT_FILE, Config, Invalid)
