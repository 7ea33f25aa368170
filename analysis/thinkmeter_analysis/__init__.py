"""Answers built on the query: data quality, finance, alerts and advice. No HTTP routes and no pages."""
