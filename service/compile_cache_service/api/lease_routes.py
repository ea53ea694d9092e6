"""The routes by which one rank compiles and the others wait."""

from fastapi import APIRouter

from compile_cache_service.api.context import Context


def lease_routes(context: Context) -> APIRouter:
    return APIRouter()
