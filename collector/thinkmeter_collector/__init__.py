"""OTLP in, rows out: decoding, dialects and the writer."""
