"""Turn each HTTP exchange with a model provider into one call record."""
