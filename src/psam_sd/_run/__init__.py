"""The whole analysis in one call."""

from psam_sd._run.pipeline import run

__all__ = ["run"]
