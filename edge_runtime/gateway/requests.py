"""Delivers an operator's request to a gateway, from a command or from its page.

If no gateway is running, the caller locks the state directory and executes the request itself.
"""

import contextlib
import time
from pathlib import Path
from typing import TYPE_CHECKING, Any

from edge_runtime.actions import registry
from edge_runtime.actions.action import Request, Result
from edge_runtime.service.control import RequestError, ServiceNotRunningError, call_service

if TYPE_CHECKING:
    from edge_runtime.actions.writer import Writer


def execute_request(name: str, arguments: dict[str, Any], writer: Writer) -> Any:
    """Execute a request that arrived on the control socket, and return its answer. Call it inside a transaction."""
    return registry.execute_request(registry.decode_request(name, arguments), writer).to_answer()


def submit_request(state_directory: Path, request: Request) -> Result:
    """Execute `request` and return its result after the commit, whether or not a gateway is running.

    Raises RequestError if `state_directory` does not exist or stays locked by an unresponsive process.
    """
    if not state_directory.is_dir():
        raise RequestError(f"no gateway has run in {state_directory} yet")
    for _ in range(100):
        with contextlib.suppress(ServiceNotRunningError):
            answer = call_service(state_directory, request.get_name(), request.to_arguments())
            return registry.decode_result(request, answer)
        if result := _execute_while_stopped(state_directory, request):
            return result
        time.sleep(0.1)  # a gateway is starting or stopping
    raise RequestError(f"{state_directory} is locked by a process that does not answer")


def _execute_while_stopped(state_directory: Path, request: Request) -> Result | None:
    """Return the result of `request`, or None if `state_directory` is locked."""
    from edge_runtime.gateway.writer import (
        StoppedGateway,  # a command that reaches a running gateway skips this
    )
    from edge_runtime.store.lock import DirectoryLockedError, lock_directory
    from edge_runtime.store.store import open_store

    with (
        contextlib.suppress(DirectoryLockedError),
        lock_directory(state_directory),
        open_store(state_directory, write=True) as store,
        store.database.transaction(),
    ):
        return registry.execute_request(request, StoppedGateway(store))
    return None
