"""Keep what a run has finished, whatever becomes of the rest."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from time import monotonic

from spatialdata import SpatialData

from psam_sd._errors import InputError
from psam_sd._logging import logger
from psam_sd._sdata import notes
from psam_sd._sdata.journal import scratch_folder
from psam_sd._sdata.samples import Sample
from psam_sd._sdata.store import write_store

CHECKPOINT_SECONDS = 60
# A save looks at the whole store, so in a long run they grow rarer: this share of its time is at stake.
CHECKPOINT_SHARE = 0.1


class Checkpoints:
    """Saves to the store from time to time, and sets aside the samples of a cohort that fail."""

    def __init__(self, sdata: SpatialData, store: Path | None, samples: list[Sample]) -> None:
        self._sdata, self._store, self._is_cohort = sdata, store, len(samples) > 1
        # Saving an element reads it, so only those that have been read without an error are saved.
        self._unproven = {sample.image.key: _keys(sample) for sample in samples}
        self._failures: dict[str, Exception] = {}
        self._started_at = self._saved_at = monotonic()

    @contextmanager
    def on(self, sample: Sample, *, reads_everything: bool) -> Iterator[None]:
        key = sample.image.key
        try:
            yield
        except Exception as error:
            if not self._is_cohort:
                raise
            logger.error(f"{key} failed, and the other samples go on: {error}")
            self._failures[key] = error
            return
        if reads_everything or not self._is_cohort:
            self._unproven.pop(key, None)
        if monotonic() - self._saved_at > max(CHECKPOINT_SECONDS, CHECKPOINT_SHARE * (monotonic() - self._started_at)):
            self._save()

    def finish(self, *, any_done: bool) -> None:
        if any_done:
            self._save()
        if self._failures:
            causes = " ".join(f"{key}: {str(error).rstrip('.')}." for key, error in self._failures.items())
            kept = "The other samples are finished. " if any_done else ""
            raise InputError(f"{kept}These failed. {causes}") from next(iter(self._failures.values()))
        if self._store is not None:
            shutil.rmtree(scratch_folder(self._store), ignore_errors=True)

    def _save(self) -> None:
        if self._store is not None:
            derived = {key for key, note in notes(self._sdata, "results").items() if note["image"] in self._failures}
            write_store(self._sdata, self._store, leave_out=derived.union(*self._unproven.values()))
            self._saved_at = monotonic()


def _keys(sample: Sample) -> set[str]:
    return {raster.key for raster in (sample.image, sample.nuclei, sample.cells) if raster}
