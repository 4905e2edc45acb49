"""The review desk: static files, which call the service like any other client."""

from ._files import PAGE_HEADERS, desk_routes
