"""The routes that export and import entries."""

from fastapi import APIRouter

from compile_cache_service.api.context import Context


def transfer_routes(context: Context) -> APIRouter:
    return APIRouter()
