"""The HTTP routes behind the panel and the sidebar. docs/browsing.md lists them."""

from . import browsing, catalogue, downloads, gallery, importing, uploads, watching

_MODULES = watching, browsing, downloads, gallery, catalogue, uploads, importing
routes = [route for module in _MODULES for route in module.routes]
