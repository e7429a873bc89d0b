"""An HTTP server for a link model."""

from lacunary.server.app import create_app

__all__ = ["create_app"]
