"""The blocking client."""

import threading
import time
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import closing, suppress
from functools import wraps
from queue import SimpleQueue
from typing import Any, Concatenate, ParamSpec, Self, TypeVar

import grpc
from google.protobuf.message import Message

from rackwise._sdk import (
    allocation_calls,
    attestation_calls,
    execution_calls,
    facility_calls,
    fleet_calls,
    host_calls,
    identity_calls,
    output_calls,
    price_calls,
    sharing_calls,
    sign_in_calls,
    submission_calls,
    tenancy_calls,
    waiting,
)
from rackwise._sdk.allocation_calls import HOLDERS_LEASE_SECONDS, lacks_lease
from rackwise._sdk.connection import Connection, allocating
from rackwise._sdk.grant import ENDED_ERRORS, GrantView
from rackwise._sdk.shapes import Call, Listing, Seconds, Watch
from rackwise.errors import RackwiseError
from rackwise.v1.allocation_pb2 import Allocation
from rackwise.v1.job_pb2 import Job
from rackwise.v1.submission_pb2 import Submission

P = ParamSpec("P")
T = TypeVar("T")


def _calling(describe: Callable[P, Call[T]]) -> Callable[Concatenate["Client", P], T]:
    @wraps(describe)
    def method(client: "Client", /, *args: P.args, **kwargs: P.kwargs) -> T:
        call = describe(*args, **kwargs)
        return call.result(client.call(call.request))

    return method


def _listing(describe: Callable[P, Listing[T]]) -> Callable[Concatenate["Client", P], Iterator[T]]:
    @wraps(describe)
    def method(client: "Client", /, *args: P.args, **kwargs: P.kwargs) -> Iterator[T]:
        listing = describe(*args, **kwargs)
        while True:
            response = client.call(listing.request)
            yield from listing.items(response)
            if not response.next_page_token:
                return
            listing.request.page_token = response.next_page_token

    return method


def _watching(describe: Callable[P, Watch[T]]) -> Callable[Concatenate["Client", P], Generator[T, None, None]]:
    @wraps(describe)
    def method(client: "Client", /, *args: P.args, **kwargs: P.kwargs) -> Generator[T, None, None]:
        return client._watch(describe(*args, **kwargs))

    return method


class Client(Connection):
    """Calls Rackwise, and raises `RackwiseError`s. Threads may share one."""

    _grpc = grpc

    def allocate(
        self,
        job: Job,
        *,
        allowed_nodes: Iterable[str] = (),
        request_id: str = "",
        wait: bool = False,
        timeout: Seconds | None = None,
    ) -> "Grant":
        """Books devices for a job. In a `with` block, the grant has a lease, and is released at the end.

        With `wait`, a job that cannot start now waits in the queue, for at most `timeout`.
        """
        call = allocating(job, allowed_nodes, request_id, timeout, wait=wait)
        allocation = call.result(self.call(call.request))
        return Grant(self, waiting.wait(self, allocation, leased=True) if wait else allocation)

    def wait(self, allocation: Allocation | str) -> "Grant":
        """Waits for a pending allocation, such as an evicted job's successor."""
        return Grant(self, waiting.wait(self, allocation))

    def wait_submission(self, submission: Submission | str, *, tenant: str = "") -> Submission:
        """Returns it once it has ended, however it did. Interrupting the wait does not stop it."""
        return deque(self.watch_submission(submission, tenant=tenant), maxlen=1).pop()

    submit = _calling(submission_calls.submit)
    get_submission = _calling(submission_calls.get_submission)
    watch_submission = _watching(submission_calls.watch_submission)
    stop_submission = _calling(submission_calls.stop_submission)
    scale_submission = _calling(submission_calls.scale_submission)
    list_jobs = _listing(submission_calls.list_jobs)
    watch_jobs = _watching(submission_calls.watch_jobs)
    list_endpoints = _calling(submission_calls.list_endpoints)
    watch_endpoints = _watching(submission_calls.watch_endpoints)
    read_output = _watching(output_calls.read_output)
    enqueue = _calling(allocation_calls.enqueue)
    validate = _calling(allocation_calls.validate)
    explain = _calling(allocation_calls.explain)
    batch_allocate = _calling(allocation_calls.batch_allocate)
    adopt = _calling(allocation_calls.adopt)
    release = _calling(allocation_calls.release)
    renew = _calling(allocation_calls.renew)
    evict = _calling(allocation_calls.evict)
    force_release = _calling(allocation_calls.force_release)
    get_allocation = _calling(allocation_calls.get_allocation)
    find_allocation = _calling(allocation_calls.find_allocation)
    get_stats = _calling(allocation_calls.get_stats)
    list_allocations = _listing(allocation_calls.list_allocations)
    watch_allocations = _watching(allocation_calls.watch_allocations)
    get_node = _calling(fleet_calls.get_node)
    list_nodes = _listing(fleet_calls.list_nodes)
    watch_nodes = _watching(fleet_calls.watch_nodes)
    list_node_history = _listing(fleet_calls.list_node_history)
    get_device = _calling(fleet_calls.get_device)
    list_devices = _listing(fleet_calls.list_devices)
    watch_devices = _watching(fleet_calls.watch_devices)
    list_readings = _listing(fleet_calls.list_readings)
    label_node = _calling(fleet_calls.label_node)
    retire_node = _calling(fleet_calls.retire_node)
    restore_node = _calling(fleet_calls.restore_node)
    retire_device = _calling(fleet_calls.retire_device)
    restore_device = _calling(fleet_calls.restore_device)
    clear_quarantine = _calling(fleet_calls.clear_quarantine)
    request_check = _calling(fleet_calls.request_check)
    get_repair_limit = _calling(fleet_calls.get_repair_limit)
    take_offline = _calling(fleet_calls.take_offline)
    bring_online = _calling(fleet_calls.bring_online)
    list_offline_marks = _listing(fleet_calls.list_offline_marks)
    list_verdicts = _listing(fleet_calls.list_verdicts)
    prepare_shard = _calling(host_calls.prepare_shard)
    list_turns = _listing(host_calls.list_turns)
    list_accelerators = _listing(host_calls.list_accelerators)
    apply_budgets = _calling(facility_calls.apply_budgets)
    list_domains = _listing(facility_calls.list_domains)
    hold_domain = _calling(facility_calls.hold_domain)
    unhold_domain = _calling(facility_calls.unhold_domain)
    curtail_domain = _calling(facility_calls.curtail_domain)
    end_curtailment = _calling(facility_calls.end_curtailment)
    list_curtailments = _listing(facility_calls.list_curtailments)
    get_curtailment_report = _calling(facility_calls.get_curtailment_report)
    mark_feed = _calling(facility_calls.mark_feed)
    push_readings = _calling(facility_calls.push_readings)
    list_meters = _listing(facility_calls.list_meters)
    clear_meters = _calling(facility_calls.clear_meters)
    watch_power_alarms = _watching(facility_calls.watch_power_alarms)
    apply_pools = _calling(sharing_calls.apply_pools)
    list_pools = _listing(sharing_calls.list_pools)
    partition_device = _calling(sharing_calls.partition_device)
    reset_partition = _calling(sharing_calls.reset_partition)
    list_mig_cards = _listing(sharing_calls.list_mig_cards)
    apply_tenants = _calling(tenancy_calls.apply_tenants)
    suspend_tenant = _calling(tenancy_calls.suspend_tenant)
    resume_tenant = _calling(tenancy_calls.resume_tenant)
    set_tenant_user = _calling(tenancy_calls.set_tenant_user)
    get_capacity = _calling(tenancy_calls.get_capacity)
    check_class = _calling(tenancy_calls.check_class)
    get_offer = _calling(tenancy_calls.get_offer)
    report_owner_load = _calling(tenancy_calls.report_owner_load)
    create_reservation = _calling(tenancy_calls.create_reservation)
    cancel_reservation = _calling(tenancy_calls.cancel_reservation)
    get_usage_totals = _calling(tenancy_calls.get_usage_totals)
    list_tenants = _listing(tenancy_calls.list_tenants)
    list_queue = _listing(tenancy_calls.list_queue)
    list_idle_jobs = _listing(tenancy_calls.list_idle_jobs)
    list_reservations = _listing(tenancy_calls.list_reservations)
    list_usage = _listing(tenancy_calls.list_usage)
    apply_prices = _calling(price_calls.apply_prices)
    list_prices = _listing(price_calls.list_prices)
    renew_verdicts = _calling(attestation_calls.renew_verdicts)
    list_chips = _listing(attestation_calls.list_chips)
    forget_chip = _calling(attestation_calls.forget_chip)
    prove_pool = _calling(attestation_calls.prove_pool)
    verify_pool_proof = _calling(attestation_calls.verify_pool_proof)
    who_am_i = _calling(identity_calls.who_am_i)
    create_token = _calling(identity_calls.create_token)
    create_join_token = _calling(identity_calls.create_join_token)
    list_credentials = _listing(identity_calls.list_credentials)
    confirm_tokens = _calling(identity_calls.confirm_tokens)
    revoke_credentials = _calling(identity_calls.revoke_credentials)
    get_sign_in_options = _calling(sign_in_calls.get_sign_in_options)
    begin_sign_in = _calling(sign_in_calls.begin_sign_in)
    finish_sign_in = _calling(sign_in_calls.finish_sign_in)
    sign_out = _calling(sign_in_calls.sign_out)
    list_sign_ins = _listing(sign_in_calls.list_sign_ins)
    end_sign_ins = _calling(sign_in_calls.end_sign_ins)
    get_sign_in_settings = _calling(sign_in_calls.get_sign_in_settings)
    apply_sign_in_settings = _calling(sign_in_calls.apply_sign_in_settings)
    list_ledger_entries = _listing(identity_calls.list_ledger_entries)
    get_ledger_checkpoint = _calling(identity_calls.get_ledger_checkpoint)

    def call(self, request: Message) -> Any:
        """Sends any unary request of `rackwise.v1`, and returns its response."""
        retries = self._retries(request)
        while True:
            try:
                return self._try(request, self._timeout_seconds)
            except RackwiseError as error:
                time.sleep(retries.pause_after(error))

    def stream(self, request: Message) -> Generator[Any, None, None]:
        """Sends any request whose answer is a stream. Once that has begun, a failure is raised and not retried."""
        retries, begun = self._retries(request), False
        while True:
            address = self._choice(request).address
            stream = self._start(request, address, "unary_stream")
            try:
                for response in stream:
                    begun = True
                    yield response
                return
            except grpc.RpcError as error:
                if begun:
                    raise self._error(request, address, error) from None
                time.sleep(retries.pause_after(self._error(request, address, error)))
            finally:
                stream.cancel()

    def write_input(
        self,
        allocation: Allocation | str,
        pieces: Iterable[execution_calls.InputPiece],
        *,
        execution_id: str = "",
        end: bool = True,
        retry_seconds: float | None = None,
    ) -> None:
        """Writes bytes, and a terminal's new sizes, to a workload that has `standard_input` or a `terminal`.

        It takes the next piece once the node has the last, and then ends the input unless `end` is false. It returns
        early if the workload takes no more. A break loses and repeats nothing, if it is over within `retry_seconds`,
        which defaults to the client's.
        """
        numbered = execution_calls.Input(allocation, execution_id)
        with closing(_Dialogue(self, retry_seconds)) as dialogue:
            numbered.last = dialogue.ask(numbered.request())
            remaining = iter(pieces)
            while not numbered.last.closed and (piece := next(remaining, None)) is not None:
                for request in numbered.requests(piece):
                    numbered.last = dialogue.ask(request)
            if end and not numbered.last.closed:
                dialogue.ask(numbered.request(end=True))

    def forward(
        self,
        allocation: Allocation | str,
        port: int,
        sent: Iterable[bytes] = (),
        *,
        rank: int = 0,
        validate_only: bool = False,
    ) -> Generator[bytes, None, None]:
        """Makes one TCP connection to a port of the job, sends it `sent`, and yields what the server sends.

        Another thread reads `sent`, whose end closes that direction. Empty bytes say that the server has closed its
        own. It returns once both have, and leaving before then resets the connection.
        """
        first = execution_calls.connecting(allocation, port, rank, validate_only)
        retries, failures = self._retries(first), list[Exception]()

        def requests(is_connected: SimpleQueue[bool]) -> Iterator[Message]:
            yield first
            try:
                if is_connected.get():
                    for data in sent:
                        yield from execution_calls.sending(data)
                    yield execution_calls.END_OF_SENDING
            except Exception as error:  # gRPC would only log it.
                failures.append(error)

        while True:
            address, is_connected, begun = self._choice(first).address, SimpleQueue[bool](), False
            stream = self._start(first, address, "stream_stream", streamed=requests(is_connected))
            try:
                for response in stream:
                    if not begun:
                        begun = True
                        is_connected.put(not validate_only)
                    yield from execution_calls.received(response)
                return
            except grpc.RpcError as error:
                if begun:
                    raise (failures[0] if failures else self._error(first, address, error)) from None
                time.sleep(retries.pause_after(self._error(first, address, error)))
            finally:
                is_connected.put(False)
                stream.cancel()

    def close(self) -> None:
        while self._channels:
            self._channels.popitem()[1].close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_exception: object) -> None:
        self.close()

    def _try(self, request: Message, timeout_seconds: float) -> Any:
        address = self._choice(request).address
        try:
            return self._start(request, address, "unary_unary", timeout_seconds)
        except grpc.RpcError as error:
            raise self._error(request, address, error) from None

    def _watch(self, watch: Watch[T]) -> Generator[T, None, None]:
        retries = self._retries(watch.request)
        while True:
            watch.restart()
            address = self._choice(watch.request).address
            stream = self._start(watch.request, address, "unary_stream")
            try:
                for response in stream:
                    retries.reset()
                    if (update := watch.receive(response)) is not None:
                        yield update
                if watch.finish():
                    return
            except grpc.RpcError as error:
                if not watch.recover(failure := self._error(watch.request, address, error)):
                    time.sleep(retries.pause_after(failure))
            finally:
                stream.cancel()


class _Dialogue:
    """A stream on which each request has one answer and may be repeated. After a break it is opened again."""

    def __init__(self, client: Client, retry_seconds: float | None) -> None:
        self._client, self._retry_seconds, self._address = client, retry_seconds, ""
        self._unsent: SimpleQueue[Message | None] = SimpleQueue()
        self._stream: Any = None

    def ask(self, request: Message) -> Any:
        client, retries = self._client, self._client._retries(request, self._retry_seconds)
        while True:
            if self._stream is None:
                self._address, self._unsent = client._choice(request).address, SimpleQueue()
                unsent = iter(self._unsent.get, None)
                self._stream = client._start(request, self._address, "stream_stream", streamed=unsent)
            self._unsent.put(request)
            try:
                return next(self._stream)
            except grpc.RpcError as error:
                self.close()
                time.sleep(retries.pause_after(client._error(request, self._address, error)))

    def close(self) -> None:
        if self._stream is not None:
            self._stream.cancel()
            self._unsent.put(None)
            self._stream = None


class Grant(GrantView):
    """An allocation that this program holds."""

    def __init__(self, client: Client, allocation: Allocation) -> None:
        super().__init__(allocation)
        self.should_stop = threading.Event()
        """Set inside the `with` block once the job is being evicted, or has ended."""
        self._client = client
        self._leaving = threading.Event()
        self._renewer = threading.Thread(target=self._keep_renewing, name=f"renew-{allocation.id}", daemon=True)

    def release(self, *, final: bool = False) -> None:
        """`final` keeps an evicted job that asked for `requeue` from being queued again."""
        self._leaving.set()
        if self._renewer.is_alive():
            self._renewer.join()
        self.allocation = self._client.release(self.allocation, final=final) or self.allocation

    def __enter__(self) -> Self:
        if lacks_lease(self.allocation):
            renew = allocation_calls.renew(self.allocation, lease=HOLDERS_LEASE_SECONDS)
            with suppress(RackwiseError):  # Each renewal asks again.
                self.allocation = renew.result(self._client._try(renew.request, self._renew_seconds()))
        self._renewer.start()
        return self

    def __exit__(self, *_exception: object) -> None:
        self.release()

    def _keep_renewing(self) -> None:
        renew = allocation_calls.renew(self.allocation, lease=HOLDERS_LEASE_SECONDS)
        pause_seconds = self._renew_seconds()
        while True:
            next_try = time.monotonic() + pause_seconds
            try:
                self.allocation = renew.result(self._client._try(renew.request, pause_seconds))
            except ENDED_ERRORS:
                self.should_stop.set()
                return
            except RackwiseError:
                pass
            if not self._is_active():
                self.should_stop.set()
            if self._leaving.wait(next_try - time.monotonic()):
                return
