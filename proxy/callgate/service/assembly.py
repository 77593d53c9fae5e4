"""Constructs, starts and stops the proxy."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from starlette.routing import Router
from starlette.types import ASGIApp, Receive, Scope, Send

from callgate.audit import AuditLog
from callgate.auth import Authenticator
from callgate.authorization.authorizer import Authorizer, PolicyPreparer
from callgate.authorization.evaluator import PolicyEvaluator
from callgate.authorization.lookups import LookupClient
from callgate.authorization.receipts import ReceiptStore
from callgate.authorization.suspensions.service import SuspensionService
from callgate.authorization.tool_listings import ToolListings
from callgate.config.model import Config
from callgate.config.secrets import iter_config_secrets
from callgate.net.probes import PROBE_PATHS, build_probe_routes
from callgate.net.protocol import SWITCH_PROTOCOLS
from callgate.policy import Policy, load_policy
from callgate.redaction import Redactor
from callgate.relay.admission import AdmissionController
from callgate.relay.aliases import ResponseAliases
from callgate.relay.approval_status import STATUS_PATH_PREFIX, build_status_response
from callgate.relay.authzen import AUTHZEN_PATHS, serve_authzen
from callgate.relay.capacity import Capacity
from callgate.relay.downstream import HttpDownstream
from callgate.relay.exchange import Exchange
from callgate.relay.provider import Provider
from callgate.relay.request import RequestHead
from callgate.relay.services import Services
from callgate.relay.uploads import UploadRegistry
from callgate.service.descriptors import reserve_stream_descriptors
from callgate.service.listeners import Listeners
from callgate.service.memory import release_memory_when_idle, tune_allocator
from callgate.service.reloading.access import CertificateReloader, KeyReloader
from callgate.service.reloading.base import Reloader, watch_files
from callgate.service.validation import build_policy_resolver, load_live_policies
from callgate.store import Store, is_shared
from callgate.store.encrypted import EncryptedStore
from callgate.store.memory import MemoryStore
from callgate.store.selection import StoreSelector

if TYPE_CHECKING:
    from callgate.approvals import ApprovalService

MAX_MEMORY_RECEIPTS = 1_000_000
INTERRUPT_GRACE_SECONDS = 2  # Time for requests interrupted by the drain to send errors and write records.


class Service:
    """The proxy. Every startup failure is raised by the constructor, as a UserError."""

    def __init__(
        self,
        config: Config,
        config_file: Path | None = None,
        *,
        session: str | None = None,
        load: Callable[..., Policy] = load_policy,
        real_paths: Callable[[str, bool], Sequence[str]] | None = None,
        prepare_policy: PolicyPreparer | None = None,
        listeners: Listeners | None = None,
    ) -> None:
        """The keyword arguments are for `callgate run`, whose proxy serves one local command."""
        tune_allocator()
        self.config = config
        store_choice = StoreSelector(config, config_file)
        self.policy, self.agent_policies = load_live_policies(config, config_file, store_choice, load)
        policies = build_policy_resolver(config, self.policy, self.agent_policies)
        evaluator = PolicyEvaluator(LookupClient(config.services))
        self.redactor = Redactor()
        on_secrets = self.redactor.add_expiring_values
        providers = {name: Provider(name, settings, on_secrets) for name, settings in config.upstreams.items()}
        store = store_choice.open_store()
        self._is_replicated = bool(config.store and is_shared(config.store.get_secret_value()))
        listeners = listeners or Listeners(config)
        self.listener, self.admin_listener = listeners.proxy, listeners.admin
        self._token, self.generated_token = listeners.admin_token, listeners.generated_token
        self.audit = AuditLog(config.audit, config.prices)
        self.approvals: ApprovalService | None = None
        if config.approvals and self.admin_listener:
            from callgate import approvals

            self.approvals = approvals.ApprovalService(
                config.approvals,
                # No other process can decrypt data under a generated token, so that data stays in memory.
                MemoryStore() if self.generated_token else store,
                self.audit,
                token=self._token,
                console_url=self.admin_listener.url,
                replicated=self._is_replicated,
            )
        self._suspensions = SuspensionService(store, self.audit, self.approvals)
        self._capacity = Capacity(reserve_stream_descriptors(config.limits.streams), config.limits.total_held_bytes)
        # In memory, aliases and uploads use a separate store, so that they cannot evict an approval request.
        mappings = MemoryStore() if isinstance(store, MemoryStore) else store
        receipts, listings = self._open_execution_stores(store)
        self.redactor.add_values([*iter_config_secrets(config), self.generated_token or ""])
        self._admission = AdmissionController(self._capacity, Authenticator(config), self.audit, policies)
        self._services = Services(
            limits=config.limits,
            providers=providers,
            admission=self._admission,
            capacity=self._capacity,
            authorizer=Authorizer(
                policies,
                store,
                self.approvals,
                evaluator,
                real_paths=real_paths,
                prepare_policy=prepare_policy,
                suspensions=self._suspensions,
                receipts=receipts,
                listings=listings,
            ),
            audit=self.audit,
            aliases=ResponseAliases(mappings),
            uploads=UploadRegistry(mappings),
            redactor=self.redactor,
            session=session,
        )
        self._drain_skipped = asyncio.Event()
        self._reloaders: list[Reloader[Any]] = [self.policy, *self.agent_policies.values()]
        for listener in (self.listener, self.admin_listener):
            if listener and listener.tls:
                self._reloaders.append(CertificateReloader(listener, listener.tls))

    def _open_execution_stores(self, store: Store) -> tuple[ReceiptStore, ToolListings] | tuple[None, None]:
        config = self.config
        if not (config.evaluation or any(each.protocol == "mcp" for each in config.upstreams.values())):
            return None, None
        # In memory, receipts that no tool consumes must not take the capacity that approval requests need.
        backend = MemoryStore(capacity=MAX_MEMORY_RECEIPTS) if isinstance(store, MemoryStore) else store
        # Other processes must read these records, and none knows a generated token.
        encrypted = EncryptedStore(backend, self._token if config.admin and not self.generated_token else "")
        return ReceiptStore(encrypted), ToolListings(encrypted)

    def reload_keys_from(self, file: Path, load: Callable[[], Config]) -> None:
        """Reloads `identity.keys` from the config that `load` returns. Call this before `serve_requests`."""
        token = self._token if self.config.admin else None
        self._reloaders.append(KeyReloader(self._admission.authenticator, file, load, self.config, token))

    def request_reload(self) -> None:
        for reloader in self._reloaders:
            reloader.request_reload()

    def skip_drain(self) -> None:
        """Ends the drain immediately."""
        self._drain_skipped.set()

    @contextlib.asynccontextmanager
    async def serve_requests(self) -> AsyncIterator[None]:
        """Serves requests until the block exits, then drains."""
        services = self._services
        policy = self.policy.current
        async with contextlib.AsyncExitStack() as stack:
            stack.callback(self.audit.close)
            stack.callback(self.audit.record_system_event, "stop")
            clients = [provider.client for provider in services.providers.values()]
            stack.push_async_callback(services.authorizer.evaluator.lookups.aclose)
            for component in (services.authorizer.store, self.approvals, self._admission.authenticator, *clients):
                if component:
                    stack.push_async_callback(component.aclose)
            if self.approvals:
                self.approvals.start_tasks()
            admin = self._build_admin_app() if self.admin_listener else None
            self.audit.record_system_event("start", policy=policy.hash)
            for live_policy in (self.policy, *self.agent_policies.values()):
                live_policy.record_load(live_policy.current, self.audit)
            await stack.enter_async_context(
                self._suspensions.follow_store(can_change=bool(admin) or self._is_replicated)
            )
            await self._start_listeners(stack, admin)
            reloading = [reloader.run_reload_loop(self.audit) for reloader in self._reloaders]
            if self.config.reload == "watch":
                reloading.append(watch_files(self._reloaders))
            prefetches = [client.prefetch_credential() for client in clients]
            for coroutine in (*reloading, *prefetches, release_memory_when_idle(self._capacity)):
                stack.callback(asyncio.create_task(coroutine).cancel)
            stack.push_async_callback(self._drain_requests)
            yield

    async def _start_listeners(self, stack: contextlib.AsyncExitStack, admin_app: ASGIApp | None) -> None:
        client_timeout = self.config.limits.client
        if self.admin_listener and admin_app:
            await stack.enter_async_context(self.admin_listener.serve_app(admin_app, client_timeout))
        await stack.enter_async_context(self.listener.serve_app(self._build_proxy_app(), client_timeout))

    def _is_ready(self) -> bool:
        return self._admission.is_ready() and self._suspensions.is_ready

    def _build_proxy_app(self) -> ASGIApp:
        probes = Router(build_probe_routes(self._is_ready), redirect_slashes=False)

        async def route_request(scope: Scope, receive: Receive, send: Send) -> None:
            if scope["raw_path"].decode() in PROBE_PATHS:
                await probes(scope, receive, send)
            elif scope["raw_path"].startswith(STATUS_PATH_PREFIX):
                await (await build_status_response(self._services, scope))(scope, receive, send)
            elif self.config.evaluation and scope["raw_path"] in AUTHZEN_PATHS:
                await serve_authzen(self._services, scope, receive, send, has_tls=bool(self.config.tls))
            elif SWITCH_PROTOCOLS in scope["extensions"]:
                from callgate.relay.websocket import serve_websocket

                await serve_websocket(self._services, scope, receive, send)
            else:
                head = RequestHead.from_scope(scope)
                await Exchange(self._services, head, HttpDownstream(scope, receive, send, head.id)).handle_request()

        if any(upstream.protocol == "mcp" for upstream in self.config.upstreams.values()):
            from callgate.mcp.http.exchange import add_mcp_routes

            return add_mcp_routes(route_request, self._services, self.config)
        return route_request

    def _build_admin_app(self) -> ASGIApp:
        from callgate.admin.app import build_admin_app
        from callgate.admin.proxy import RunningProxy

        proxy = RunningProxy(
            config=self.config,
            authenticator=self._admission.authenticator,
            store=self._services.authorizer.store,
            approvals=self.approvals,
            audit=self.audit,
            policies=self._services.authorizer.policies,
            suspensions=self._suspensions,
            ready=self._is_ready,
            open_streams=lambda: self._capacity.open_count,
            list_rejected_reloads=lambda: list(filter(None, (each.describe_rejection() for each in self._reloaders))),
        )
        return build_admin_app(proxy, self._token)

    async def _drain_requests(self) -> None:
        """Drains open requests. The listeners stay open for readiness probes and pending approvals."""
        drained = asyncio.create_task(self._capacity.drain_requests())
        skipped = asyncio.create_task(self._drain_skipped.wait())
        await asyncio.wait([drained, skipped], timeout=self.config.limits.drain, return_when=asyncio.FIRST_COMPLETED)
        self._capacity.interrupt_requests()
        await asyncio.wait([drained], timeout=INTERRUPT_GRACE_SECONDS)
        drained.cancel()
        skipped.cancel()
