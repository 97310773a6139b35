"""Workers, progress, cancel, options, and the error type that users see."""

# ruff: noqa: F401 - these imports are the package's interface
from studio.core.jobs.errors import Cancelled, StudioError, WorkerFailure, as_studio_error
from studio.core.jobs.files import atomic_folder, atomic_write
from studio.core.jobs.folders import RESOURCES, scratch_folder, store_path, user_folder
from studio.core.jobs.progress import Job, check_cancelled, log, report
from studio.core.jobs.workers import RemoteObject, Worker, call_in_worker, warm_up, worker
