"""The baseline for lookups: a FastAPI route that does nothing."""

from fastapi import FastAPI, Response

app = FastAPI(openapi_url=None)


@app.get("/")
async def nothing() -> Response:
    return Response()
