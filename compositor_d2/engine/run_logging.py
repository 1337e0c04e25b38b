"""Logging during a run."""

import logging
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from detectron2.utils import comm
from detectron2.utils.file_io import PathManager
from detectron2.utils.logger import setup_logger

from ..errors import UserError

LOG_FILE = "log.txt"
_LOGGER_NAMES = ("detectron2", "compositor_d2")


def enable_logging() -> None:
    """Log to the terminal unless the caller has set logging up, as `DefaultTrainer` does."""
    for name in _LOGGER_NAMES:
        if not logging.getLogger(name).isEnabledFor(logging.INFO):
            setup_logger(distributed_rank=comm.get_rank(), name=name)


@contextmanager
def suppress_iopath_telemetry() -> Iterator[None]:
    """It has no backend, and logs a traceback when `PathManager` is first used."""
    was_enabled = PathManager._enable_logging
    PathManager.set_logging(False)
    try:
        yield
    finally:
        PathManager.set_logging(was_enabled)


@contextmanager
def log_to_directory(directory: Path) -> Iterator[None]:
    """Log to the terminal and to log.txt, then restore the loggers.

    `default_setup` would miss our logger, and print hundreds of lines of environment and config.
    """
    directory.mkdir(parents=True, exist_ok=True)
    rank = comm.get_rank()
    handler = logging.FileHandler(
        directory / (LOG_FILE + f".rank{rank}" * (rank > 0)), "a", "utf-8"
    )
    line_format = "[%(asctime)s] %(name)s %(levelname)s: %(message)s"
    handler.setFormatter(logging.Formatter(line_format, "%m/%d %H:%M:%S"))
    with ExitStack() as stack:
        stack.callback(handler.close)
        for name in _LOGGER_NAMES:
            logger = logging.getLogger(name)
            stack.callback(logger.setLevel, logger.level)
            stack.callback(
                vars(logger).update, handlers=logger.handlers, propagate=logger.propagate
            )
            logger.handlers = [handler]
            setup_logger.__wrapped__(None, rank, name=name)  # the cached one runs only once
        loop_logger = logging.getLogger("detectron2.engine.train_loop")
        loop_logger.addFilter(_is_not_user_error)
        stack.callback(loop_logger.removeFilter, _is_not_user_error)
        stack.enter_context(suppress_iopath_telemetry())
        yield


def _is_not_user_error(record: logging.LogRecord) -> bool:
    """Detectron2 logs the traceback of whatever ends a run, but a `UserError` is one message."""
    return not (record.exc_info and isinstance(record.exc_info[1], UserError))
