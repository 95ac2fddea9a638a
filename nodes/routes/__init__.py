"""The HTTP routes behind the panel and the sidebar. docs/browsing.md lists them."""

from . import browsing, catalogue, downloads, gallery, uploads, watching

routes = [*watching.routes, *browsing.routes, *downloads.routes, *gallery.routes, *catalogue.routes, *uploads.routes]
