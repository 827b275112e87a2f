"""One model's pass over one image: chunk by chunk on the pool, with each chunk kept so that a run can go on."""

from collections import Counter
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from qpmihc.core.errors import InputError
from qpmihc.core.geometry import Geometry
from qpmihc.core.objects import Objects
from qpmihc.core.progress import Advance, say
from qpmihc.inference.engine import Chunk, Detector
from qpmihc.inference.pieces import Findings
from qpmihc.inputs.survey import Survey
from qpmihc.slides.staining import Staining
from qpmihc.study.checkpoints import Checkpoints
from qpmihc.study.jobs import Seconds, timed, writing
from qpmihc.study.pools import Pool


class Searched(NamedTuple):
    keys: list[str]
    at_hand: dict[str, Objects]
    """Where one process does every step, the chunks' pieces stay here, to spare reading them back."""
    staining: Staining | None
    seconds: Counter[str]


@dataclass(frozen=True)
class Search:
    detector: Detector
    survey: Survey
    checkpoints: Checkpoints
    precision: str | None
    """What every worker must compute in. With None, another search of the run has checked that they are alike."""

    def run(self, pool: Pool, advance: Advance, size: float) -> Searched:
        """Search the chunks that no earlier run finished. All of them together `advance` by `size`."""
        chunks = pool.call(self._plan)
        done = Searched([chunk.key for chunk in chunks], {}, chunks[0].staining, Counter())
        share = size / sum(chunk.area_mm2 for chunk in chunks)
        left = [chunk for chunk in chunks if not self.checkpoints.has(chunk.key)]
        if len(left) < len(chunks):
            say(
                f"{self.survey.image.label}: {len(chunks) - len(left)} of its {len(chunks)} parts are already done."
            )
            advance(size - share * sum(chunk.area_mm2 for chunk in left))
        for chunk, spent in pool.map(
            partial(self._find, at_hand=None if pool.is_remote else done.at_hand), left
        ):
            done.seconds.update(spent)
            advance(share * chunk.area_mm2)
        return done

    def join(self, done: Searched, area: Geometry) -> Findings:
        return self.detector.join(self.survey.slide, area, self._gather(done))

    def _plan(self) -> list[Chunk]:
        return self.detector.plan(self.survey.slide, self.survey.area)

    def _find(self, chunk: Chunk, at_hand: dict[str, Objects] | None) -> Seconds:
        device, precision = hardware(self.detector)
        if self.precision not in (None, precision):
            raise InputError(
                f"A worker on {device} computes in {precision}, and another in {self.precision}, which "
                "changes borderline cells. Use workers of one kind, and run the same command again."
            )
        seconds: Seconds = {}
        with timed(seconds, "detect"):
            pieces = self.detector.process(self.survey.slide, chunk)
        with timed(seconds, "checkpoint"), writing(self.checkpoints.folder):
            self.checkpoints.save(chunk.key, pieces)
        if at_hand is not None:
            at_hand[chunk.key] = pieces
        return seconds

    def _gather(self, done: Searched) -> list[Objects]:
        """The pieces in the chunks' order, however they were found, so that sums and ties come out the same."""
        if len(done.at_hand) == len(done.keys):
            return [done.at_hand.pop(key) for key in done.keys]
        done.at_hand.clear()
        return [self.checkpoints.load(done.keys)]


def hardware(detector: Detector) -> tuple[str, str]:
    """The device that the calling process would use, and the precision that it would compute in."""
    from qpmihc.inference.device import choose_device, precision_of

    return detector.device_name, precision_of(detector.model.card, choose_device(detector.device))
