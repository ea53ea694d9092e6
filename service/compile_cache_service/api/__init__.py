"""The HTTP layer. `app` wraps the routes in the middleware."""
