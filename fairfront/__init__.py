"""Find the most accurate model that no fairer alternative disqualifies, with a certificate.

The names in ``__init__.pyi`` and ``fairfront.datasets`` are public. Every other module is private.
"""

from importlib import metadata

import lazy_loader

# Names load on first use, so that the command line's help does not wait for cvxpy.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
__version__ = metadata.version(__name__)
