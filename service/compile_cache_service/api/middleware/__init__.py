"""The ASGI layers that every request passes through before it reaches a route."""
