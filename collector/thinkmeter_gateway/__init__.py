"""`thinkmeter gateway`: the library behind a port, for applications in any language."""
