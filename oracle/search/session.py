"""A worker's sandboxes, kept from one shard to the next."""

import threading
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from ..cases.variation import Variations
from ..diagnosis.examiner import Examiner
from ..diagnosis.triage import Triage
from ..isolation.sandbox import Sandbox, Source
from ..model.registry import scope
from .known import Known

_IDLE_SECONDS = 10.0  # a cluster's worker outlives the run, and must not keep its child
_REPEAT_SHARE = 0.2


@dataclass(frozen=True)
class Job:
    """What all the shards of a run share."""

    identity: str
    source: Source
    seed: int
    known: Known
    shrinks: bool = True
    surveys: bool = False  # new findings are to become known
    is_list: bool = False


class Session:
    def __init__(self, job: Job, sandbox: Sandbox | None = None) -> None:
        self.job = job
        self.sandbox = sandbox or Sandbox(job.source)
        self.examine = Examiner(self.sandbox, job.known.accepted)
        self.triage = Triage(self.examine, job.source.label, shrinks=job.shrinks, surveys=job.surveys)
        self.variations: dict[str, Variations] = defaultdict(Variations)
        self.seconds_on_repeats = 0.0
        self._started = time.monotonic()

    @property
    def is_hurried(self) -> bool:
        """Whether faults that are already reported have taken their share of the time."""
        return self.seconds_on_repeats > _REPEAT_SHARE * (time.monotonic() - self._started)


_lock = threading.Lock()
_busy: set[Session] = set()
_idle: dict[Session, threading.Timer] = {}


@contextmanager
def session_for(job: Job) -> Iterator[Session]:
    with _lock:
        session = next((each for each in _idle if each.job.identity == job.identity), None)
        if session is not None:
            _idle.pop(session).cancel()
        session = session or Session(job)
        _busy.add(session)
    try:
        with scope(lambda: session.sandbox.operations):
            yield session
    except BaseException:
        session.sandbox.close()
        raise
    finally:
        _busy.discard(session)
    with _lock:
        timer = _idle[session] = threading.Timer(_IDLE_SECONDS, _close, [session])
        timer.daemon = True
        timer.start()


def abandon_sessions(job: Job) -> None:
    """Stops the shards that threads of this process are running."""
    for session in list(_busy):
        if session.job.identity == job.identity:
            session.sandbox.abandon()


def close_sessions(job: Job) -> None:
    for session in list(_idle):
        if session.job.identity == job.identity:
            _close(session)


def _close(session: Session) -> None:
    with _lock:
        timer = _idle.pop(session, None)
    if timer is not None:
        timer.cancel()
        session.sandbox.close()
