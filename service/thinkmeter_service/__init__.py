"""Wires everything together: the FastAPI app, config, access, background jobs and the command line."""
