"""The ASGI application: routes, and the reading and writing of bodies."""
