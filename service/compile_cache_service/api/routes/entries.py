"""The JSON routes that list and change what is stored."""

from typing import TypeVar

from fastapi import APIRouter, Request, Response
from msgspec import Struct, structs, to_builtins

from compile_cache.protocol.admin import JSON_CONTENT_TYPE, Purge, parse_key_prefix
from compile_cache.protocol.inventory import DEFAULT_PAGE_ENTRIES, MAX_PAGE_ENTRIES, Collect, Pin
from compile_cache.protocol.limits import MAX_LABEL_LENGTH
from compile_cache.store_format.records import fold_label
from compile_cache_service.access import audit
from compile_cache_service.access.caller import Caller
from compile_cache_service.access.control import AccessControl
from compile_cache_service.access.secret import holds_token
from compile_cache_service.api.bodies import json_response, read_message
from compile_cache_service.api.context import Context
from compile_cache_service.api.routes.namespaces import optional_namespace, readable_scope
from compile_cache_service.api.routes.report_query import Query as ReportQuery
from compile_cache_service.cache.admin import inventory
from compile_cache_service.cache.admin.pins import pin
from compile_cache_service.cache.admin.purge import purge
from compile_cache_service.cache.admin.sorting import Sorter
from compile_cache_service.cache.search import Query
from compile_cache_service.errors import Invalid, parse_or_invalid
from compile_cache_service.storage.backend import Backend
from compile_cache_service.storage.records import Purging

_TEXT_FILTERS = (
    "key",
    "namespace",
    "kind",
    "job",
    "writer",
    "function",
    "search",
    "pinned",
    "job_contains",
)
_TRUTH = {"true": True, "1": True, "yes": True, "false": False, "0": False, "no": False}

AdminRequest = TypeVar("AdminRequest", Purge, Pin, Collect)


def entry_routes(context: Context) -> APIRouter:
    router = APIRouter(prefix="/v1")
    chain_of, sorter = context.access.chain, Sorter()

    async def read_admin_request(
        request: Request, kind: type[AdminRequest]
    ) -> tuple[Caller, AdminRequest]:
        caller = context.caller(request)
        message = await read_message(request, kind, JSON_CONTENT_TYPE)
        _refuse_secrets(context.access, message)
        message.namespace = optional_namespace(message.namespace)
        caller.require("admin", message.namespace)
        return caller, message

    @router.get("/entries")
    async def get_entries(request: Request) -> Response:
        caller = context.caller(request)
        given = _filters(request)
        if (pinned := given.get("pinned")) and pinned not in _TRUTH:
            raise Invalid("'pinned' must be true or false")
        query = Query(
            key=given.get("key") and parse_or_invalid(parse_key_prefix, given["key"]),
            namespaces=readable_scope(caller, given.get("namespace")).namespaces,
            kind=given.get("kind"),
            job=given.get("job"),
            writer=given.get("writer"),
            pinned=_TRUTH.get(pinned or ""),
            function=given.get("function"),
            text=given.get("search"),
            job_contains=given.get("job_contains"),
        )
        if order := request.query_params.get("sort", "").strip().lower():
            offset = ReportQuery(request.query_params, caller).whole_number("offset") or 0
            return json_response(
                await context.run(sorter.page, query, order, offset, _limit(request))
            )
        after = request.query_params.get("after", "")
        return json_response(await context.run(inventory.page, query, after, _limit(request)))

    @router.get("/entries/{key}")
    async def get_entry(key: str, request: Request) -> Response:
        caller = context.caller(request)
        given = _filters(request)
        namespaces = readable_scope(caller, given.get("namespace")).namespaces
        return json_response(
            await context.run(
                inventory.details, key, namespaces, given.get("kind"), chain_of, caller.readable
            )
        )

    @router.post("/purge")
    async def post_purge(request: Request) -> Response:
        caller, message = await read_admin_request(request, Purge)

        def announce(purging: Purging) -> None:
            details = to_builtins(purging.rule.selector) or {"all": True}
            audit.record(context.backend, caller, "purge", details, purging.name)

        result = await context.run(purge, message, caller.name, announce, chain_of)
        if not message.dry_run:
            sorter.forget()
        return json_response(result)

    @router.post("/pins")
    async def post_pins(request: Request) -> Response:
        caller, message = await read_admin_request(request, Pin)

        def logged_pin(backend: Backend) -> Struct:
            result = pin(backend, message, chain_of, caller.name)
            if not message.dry_run:
                details = to_builtins(structs.replace(message, pinned=True))
                action = "pin" if message.pinned else "unpin"
                audit.record(backend, caller, action, {**details, "entries": result.changed})
            return result

        return json_response(await context.run(logged_pin))

    @router.post("/gc")
    async def post_gc(request: Request) -> Response:
        caller, message = await read_admin_request(request, Collect)

        def logged_gc(backend: Backend) -> Struct:
            if not message.dry_run:
                audit.record(backend, caller, "gc", message)
            return context.collector.run(message)

        return json_response(await context.run(logged_gc))

    return router


def _refuse_secrets(access: AccessControl, message: Struct) -> None:
    """Refuses a filter that holds a token. It would match nothing, and would be stored."""
    for name, value in structs.asdict(message).items():
        if isinstance(value, str) and (holds_token(value) or access.is_bootstrap(value.strip())):
            raise Invalid(
                f"{name!r} holds a token itself; give the token's name as the writer, "
                "which `cachectl token list` shows"
            )


def _filters(request: Request) -> dict[str, str]:
    """Returns the filters in lower case, without the blank ones that a form sends for "any"."""
    query = request.query_params
    if unknown := query.keys() - {*_TEXT_FILTERS, "after", "limit", "sort", "offset"}:
        raise Invalid(
            f"{min(unknown)[:80]!r} is not a filter; the filters are {', '.join(_TEXT_FILTERS)}"
        )
    given = {name: query[name] for name in _TEXT_FILTERS if query.get(name, "").strip()}
    for name, text in given.items():
        if len(text.strip()) > MAX_LABEL_LENGTH:
            raise Invalid(f"{name!r} may have at most {MAX_LABEL_LENGTH} characters")
    return {name: fold_label(text) for name, text in given.items()}


def _limit(request: Request) -> int:
    text = request.query_params.get("limit", "").strip() or str(DEFAULT_PAGE_ENTRIES)
    if not (text.isdecimal() and len(text) < 10 and 1 <= int(text) <= MAX_PAGE_ENTRIES):
        raise Invalid(f"'limit' must be a number from 1 to {MAX_PAGE_ENTRIES}")
    return int(text)
