from flask_app import app

import thinkmeter

thinkmeter.instrument()
__all__ = ["app"]
