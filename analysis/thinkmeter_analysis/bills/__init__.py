"""Providers' bills: reading them, keeping them, and setting them against what we measured."""
