"""What an approximate fit keeps of its rows, and how more rows are added to that.

A first pass draws a uniform sample, which gives gamma and the basis. A second looks for
rare rows that the basis misses, and adds up the sums. If later rows call for other
features, those are selected anew and the sums are transferred to them.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

from ..._data.arrays import FLOAT32, FLOAT64, Array, Rows
from ..._kernels.kernel import Kernel
from ..._linalg.request import Request
from ..._model.members import DOUBLE, Members, State, prefixed
from ..features.coverage import Rarity, mean_shift
from ..features.interface import Features, Plan
from ..features.methods import METHODS
from ..features.precision import tuned
from ..features.sums import Sums
from ..sample import Sample
from .sizes import Sizes
from .source import Source
from .survey import GLANCE_ROWS, Survey, candidates
from .transfer import TransferError, transfer_sums

# The basis is chosen again once it misses this many times the share of the variance
# that it missed at first. On shuffled rows, sampling moves that share by about a tenth.
DRIFT = 1.25
NEGLIGIBLE_SHARE = 1e-4  # Missing this much more changes no eigenvalue by a percent.
# With many columns that share hardly responds, so a shift of the mean counts too.
MOST_MOVED = 0.05
# On shuffled rows a rule's gamma wanders by about 3%, which is not worth following.
GAMMA_DRIFT = 1.1
NO_ERROR = TransferError()


@dataclass(frozen=True)
class Sketch:
    features: Features
    sums: Sums
    survey: Survey
    missed: float  # The basis missed this share of the variance when it was chosen.
    moved: float = 0.0  # The rows' mean has since moved this many times their spread.
    hidden_error: TransferError = NO_ERROR  # `survey` cannot show this.

    @classmethod
    def of(
        cls, plan: Plan, source: Source, request: Request, stream: bool = False
    ) -> Sketch:
        """Read the rows twice, and once more only if rare ones change the basis."""
        size_for = partial(
            Sizes.of, plan, count=source.size, budget=request.budget, stream=stream
        )
        survey = Survey.of(plan.kernel, source, partial(_draw, size_for))
        sizes = size_for(survey.uniform.rows)
        kernel = survey.ruled(plan.kernel, source).framed(survey.uniform.rows)
        chosen = _choose(plan, kernel, survey, sizes)
        if not stream:  # The other rows only served to choose the landmarks.
            survey = replace(survey, uniform=survey.uniform.thinned(sizes.kept))
        scout, guess = _scout(plan, kernel, survey, sizes), None
        if source.is_lazy:
            # Rare rows seldom change anything, so the sums are added up on the way.
            guess = _tuned(chosen, survey, sizes, request)
            rare, sums = source.totals(scout, _adder(guess, sizes))
        else:
            rare = source.total(scout)
        survey = replace(survey, rare=rare)
        features, missed = _covering(chosen, plan, survey, sizes)
        del chosen  # Its matrices are as large as the sums.
        features = _tuned(features, survey, sizes, request)
        if guess is None or not features.adds_up_like(guess):
            sums = source.total(_adder(features, sizes))
        return cls(features, sums, survey, missed)

    def extended(
        self, plan: Plan, source: Source, request: Request, sizes: Sizes
    ) -> Sketch:
        """Add more rows, on a basis that suits them too."""
        old, features = self.survey, self.features
        new = Survey.of(plan.kernel, source, partial(Sample.of, size=sizes.pool))
        survey = old + new
        kernel = _following(features.kernel, survey, GAMMA_DRIFT)
        if features.has_landmarks:
            rarity = Rarity.of(kernel, survey.uniform.rows[: sizes.pilots], sizes.block)
            rare = source.total(partial(Sample.of, size=sizes.rare, rarity=rarity))
            survey = replace(survey, rare=old.rare.rerated(rarity, sizes.rare) + rare)
        sketch = None
        if kernel is features.kernel:
            sketch = self._keep_basis(plan, survey, new, request, sizes)
        if sketch is None:
            chosen = _choose(plan, kernel, survey, sizes)
            chosen, missed = _covering(chosen, plan, survey, sizes)
            chosen = _tuned(chosen, survey, sizes, request)
            sketch = self._transfer(chosen, old.whole(), request, sizes)
            sketch = replace(sketch, missed=missed, moved=0.0)
        sums = sketch.sums + source.total(_adder(sketch.features, sizes))
        # The new rows' part of the variance has no such error.
        total = sums.scatter.trace()
        error = sketch.hidden_error.scale(
            sketch.sums.scatter.trace() / total if total else 1
        )
        return replace(sketch, sums=sums, survey=survey, hidden_error=error)

    def _keep_basis(
        self, plan: Plan, survey: Survey, new: Survey, request: Request, sizes: Sizes
    ) -> Sketch | None:
        """Return None unless the basis still suits the `survey` of all rows."""
        old, features, moved = self.survey, self.features, self.moved
        if features.follows_rows(plan):
            size = min(sizes.inspected, GLANCE_ROWS)
            shift = mean_shift(features.kernel, old.uniform, new.uniform, size)
            moved += shift * new.weight / survey.weight
            covering, missed = features.covering(
                plan, survey.glanced(sizes), survey.weight
            )
            has_drifted = missed > DRIFT * self.missed + NEGLIGIBLE_SHARE
            if covering is not features or has_drifted or moved > MOST_MOVED:
                return None
        if survey.count.bit_length() > old.count.bit_length():
            features = _no_coarser(features, survey, sizes, request)
        if features.mix is not self.features.mix:
            return None
        return replace(self, features=features, moved=moved)

    def settled(self, request: Request, sizes: Sizes) -> Sketch:
        """Apply a rule for gamma to all the rows, if the basis serves any gamma."""
        if not self.features.has_landmarks:
            return self
        kernel = _following(self.features.kernel, self.survey, 1)
        if kernel is self.features.kernel:
            return self
        features = replace(self.features, kernel=kernel, precision=FLOAT64, mix=None)
        features = _tuned(features, self.survey, sizes, request)
        return self._transfer(features, self.survey.few(sizes), request, sizes)

    def _transfer(
        self, features: Features, sample: Sample, request: Request, sizes: Sizes
    ) -> Sketch:
        count = request.first_count(features.width)
        sums, error = transfer_sums(
            self.sums,
            self.hidden_error,
            self.features,
            features,
            sample,
            sizes.block,
            count,
        )
        return replace(self, features=features, sums=sums, hidden_error=error)

    def members(self) -> State:
        return {
            **self.features.members(),
            **prefixed("sums", self.sums.members()),
            **prefixed("survey", self.survey.members()),
            "missed": self.missed,
            "moved": self.moved,
            "leading_error": self.hidden_error.leading,
            "overall_error": self.hidden_error.overall,
        }

    @classmethod
    def restore(cls, members: Members, method: str, width: int) -> Sketch:
        features = METHODS[method].restore(members, width)
        return cls(
            features,
            Sums.restore(members.nested("sums"), features.width),
            Survey.restore(members.nested("survey"), width),
            members.take("missed", DOUBLE),
            members.take("moved", DOUBLE),
            TransferError(
                members.take("leading_error", DOUBLE),
                members.take("overall_error", DOUBLE),
            ),
        )


def _draw(
    size_for: Callable[[Rows], Sizes], X: Rows, first_row: int, weights: Array | None
) -> Sample:
    """Only a worker that holds some rows can tell how many would fit."""
    return Sample.of(X, size_for(X).pool, first_row, weights)


def _scout(
    plan: Plan, kernel: Kernel, survey: Survey, sizes: Sizes
) -> Callable[..., Sample]:
    if not METHODS[plan.method].has_landmarks:
        return partial(_no_rows, survey.rare)
    rarity = Rarity.of(kernel, survey.uniform.rows[: sizes.pilots], sizes.block)
    return partial(Sample.of, size=sizes.rare, rarity=rarity)


def _no_rows(empty: Sample, X: Rows, **place: object) -> Sample:
    return empty


def _adder(features: Features, sizes: Sizes) -> Callable[..., Sums]:
    return partial(features.add_up, block_rows=sizes.block)


def _following(kernel: Kernel, survey: Survey, slack: float) -> Kernel:
    """Give the same kernel, unless its rule now moves gamma by more than a factor."""
    ruled = survey.ruled(kernel)
    if ruled is kernel or 1 / slack <= ruled.gamma / kernel.gamma <= slack:
        return kernel
    return ruled.framed(survey.uniform.rows)


def _choose(plan: Plan, kernel: Kernel, survey: Survey, sizes: Sizes) -> Features:
    rows, masses = candidates(survey.uniform, survey.weight, sizes)
    return METHODS[plan.method].choose(plan, kernel, rows, masses)


def _covering(
    features: Features, plan: Plan, survey: Survey, sizes: Sizes
) -> tuple[Features, float]:
    """A glance clears most bases. Only the others need all the rare rows inspected."""
    mended, missed = features.covering(plan, survey.glanced(sizes), survey.weight)
    if mended is features or sizes.inspected <= GLANCE_ROWS:
        return mended, missed
    return features.covering(plan, survey.inspected(sizes), survey.weight)


def _tuned(
    features: Features, survey: Survey, sizes: Sizes, request: Request
) -> Features:
    wanted = request.n_components
    count = max(sizes.inspected // 2, 3 * wanted if isinstance(wanted, int) else 0)
    pilot = survey.first(min(count, sizes.check), sizes.inspected // 4)
    return tuned(features, pilot, survey.weight, wanted)


def _no_coarser(
    features: Features, survey: Survey, sizes: Sizes, request: Request
) -> Features:
    """Move to finer arithmetic if the rows now need it."""
    if features.mix is not None:
        return features
    plain = features.changed(precision=FLOAT64, rounded=False)
    needed = _tuned(plain, survey, sizes, request)
    coarser = needed.precision == FLOAT32 and features.precision == FLOAT64
    return features if coarser else needed
