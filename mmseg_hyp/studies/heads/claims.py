"""The claims of "Flattening the Parent Bias", and the rule that decides each of them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from mmseg_hyp.reporting.comparison import Difference
from mmseg_hyp.studies.heads.design import BEST_HYPERBOLIC, Role
from mmseg_hyp.studies.heads.outcome import BASELINE, Outcome

HELD, SMALLER, NOT_HELD, UNDECIDED = 'held', 'held, but smaller', 'not held', 'undecided'


@dataclass(frozen=True)
class Claim:
    """A statement about one head's score minus another's.

    Attributes:
        text: The statement.
        heads: It is tested for each of these, on every backbone that has the head.
        other: The head that they are compared with.
        key: The deciding score.
        roles: It has to hold on every domain with one of these roles.
        effect: The claimed difference, with its sign. For a claim of equality, the tolerance.
        is_relative: Whether differences are in percent of the other head's score, or in points.
        is_equality: Whether the heads are claimed to score alike.
    """

    text: str
    heads: tuple[str, ...]
    other: str
    key: str
    roles: tuple[Role, ...]
    effect: float
    is_relative: bool = False
    is_equality: bool = False

    def verdict_on(self, difference: Difference) -> str:
        """Judge the claim by the interval of one domain."""
        if self.is_equality:
            if -self.effect < difference.low and difference.high < self.effect:
                return HELD
            is_apart = difference.low > self.effect or difference.high < -self.effect
            return NOT_HELD if is_apart else UNDECIDED
        least, most = sorted(end / self.effect for end in (difference.low, difference.high))
        if least > 0:
            return HELD if most >= 1 else SMALLER
        return NOT_HELD if most < 1 else UNDECIDED

    def verdict(self, differences: Sequence[Difference]) -> str:
        """Judge the claim by all of its domains. It is undecided if they disagree."""
        verdicts = set(map(self.verdict_on, differences))
        if verdicts == {HELD, SMALLER}:
            return HELD
        return verdicts.pop() if len(verdicts) == 1 else UNDECIDED

    def differences(self, outcome: Outcome, backbone: str, head: str) -> dict[str, Difference]:
        """Return the difference on each of the claim's domains, if both heads have the score."""
        measure = outcome.relative_difference if self.is_relative else outcome.difference
        return {
            domain: difference
            for domain in outcome.domains(*self.roles)
            if (difference := measure(backbone, head, self.other, domain, self.key))
        }

    def models(self, outcome: Outcome) -> Iterator[tuple[str, str]]:
        """Yield each backbone and head that the claim is about."""
        best = outcome.progress.best_hyperbolic
        heads = [best if head == BEST_HYPERBOLIC else head for head in self.heads]
        return (model for model in outcome.models() if model[1] in heads)


_BALL, _FLAT = ('paper', BEST_HYPERBOLIC), (BASELINE,)
_OWN: tuple[Role, ...] = ('own',)
_SHIFT: tuple[Role, ...] = ('shift',)
_ALL = _OWN + _SHIFT
#: The paper's lead on WildDash, with DeepLabV3+: 62.53 against 58.98, and 9.52 against 13.53.
GOALS = (
    Claim(
        'Under shift, the ball is more accurate on parents',
        _BALL, BASELINE, 'L1/mIoU', _SHIFT, 3,
    ),
    Claim(
        'Under shift, the ball is better calibrated on parents',
        _BALL, BASELINE, 'L1/cwECE_top1', _SHIFT, -30, is_relative=True,
    ),
)  # fmt: skip
CLAIMS = (
    *GOALS,
    Claim(
        'In their own domain, the ball and Euclidean space are alike',
        _BALL, BASELINE, 'L0/mIoU', _OWN, 1, is_equality=True,
    ),
    Claim(
        'The ball has less parent bias',
        _BALL, BASELINE, 'spread of aAcc', _ALL, -10, is_relative=True,
    ),
    Claim(
        'Distances between classes vary less in the ball',
        _BALL, BASELINE, 'CV to embeddings', _OWN, -10, is_relative=True,
    ),
    Claim(
        'Distances to the planes vary less in the ball',
        _BALL, BASELINE, 'CV to planes', _OWN, -10, is_relative=True,
    ),
    Claim(
        'Flat models are better calibrated than HSSN',
        _FLAT, 'hssn', 'L0/cwECE_top1', _ALL, -30, is_relative=True,
    ),
    Claim('Flat models match HSSN on parents', _FLAT, 'hssn', 'L1/mIoU', _OWN, 1, is_equality=True),
    Claim(
        'Under shift, flat models are more accurate than HSSN',
        _FLAT, 'hssn', 'L1/mIoU', _SHIFT, 1,
    ),
    Claim(
        'A non-semantic tree serves HSSN as well',
        ('shuffled',), 'hssn', 'L0/mIoU', _OWN, 1, is_equality=True,
    ),
    Claim(
        'The control: the ball is as accurate on parents as a cosine classifier',
        _BALL, 'cosine', 'L1/mIoU', _ALL, 1, is_equality=True,
    ),
)  # fmt: skip
