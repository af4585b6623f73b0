"""Exceptions that are shown to users. Each message names the cause and ends with what to do."""

import errno


class ZooError(Exception):
    """The command failed. The next sync resumes from the results that were saved."""


class Refused(ZooError):
    """A spec or an argument is invalid, or the operation is not possible here. The refused step changed nothing."""


class RunNotFoundError(Refused):
    """The repository has no ledger for a run."""

    def __init__(self, run_id: str) -> None:
        super().__init__(f"There is no run {run_id}. Use `zoo list` to see the existing runs.")


class UntrackedUploadError(Refused):
    """A run on a remote has `file` params that Git does not track. `paths_by_param` maps their names to their paths."""

    def __init__(self, paths_by_param: dict[str, str]) -> None:
        file_list = ", ".join(f"{path} (param {name})" for name, path in paths_by_param.items())
        self.description = f"Git does not track {file_list}. The run would push a copy to origin, for all its readers."
        super().__init__(f"{self.description} To allow that, add --upload-files, or `upload_files=True` in Python.")


class CorruptLedgerError(Refused):
    """A ledger failed an integrity check. `reason` is a clause that describes the failure."""

    def __init__(self, reason: str) -> None:
        super().__init__(f"The ledger is corrupt: {reason}. Restore its branch from the latest intact copy.")


class TaskError(ZooError):
    """A task cannot be completed as it is defined. The task fails with this message, and the run continues."""


def format_os_error(error: OSError) -> str:
    """Return the cause of `error` and its remedy."""
    cause = f"{error.filename}: {error.strerror}" if error.filename else error.strerror or str(error)
    remedy = "Free disk space" if error.errno in (errno.ENOSPC, errno.EDQUOT) else "Fix the cause"
    return f"{cause}. {remedy} and try again."
