"""Scoring judges on the labels that exist, and recommending one."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from regime.audit.scale import Scale
from regime.audit.scoreboard import (
    ActionBias,
    JudgeIdentity,
    JudgeScore,
    Mistake,
    Recommendation,
    Shortfall,
)
from regime.audit.weighted import QuestionMeans

TOLERANCE = 0.05  # the most agreement that a cheaper judge may lose
FEWEST_FOR_BIAS = 5  # questions
_WORST_LOSS = 1.0  # of agreement, on one answer
_CHEAPER = 0.9  # of another's cost; a smaller saving is not worth a change
_MOST_TIMES = 20  # a need for more than this many times the labels is not stated
_DIGITS = 12  # judges that are equally often right must tie, whatever the order of a sum


@dataclass(frozen=True)
class Contender:
    """A judge that is to be scored, with its grades."""

    identity: JudgeIdentity
    grades: pd.DataFrame  # by key: `value` (NaN if unusable), `reason` and `dollars`
    in_use: bool = False


@dataclass(frozen=True)
class LabelledAnswers:
    """What people have said of a study's answers."""

    scale: Scale
    answers: pd.DataFrame  # `key`, `id` and `action`; several actions may share a key
    labels: pd.DataFrame  # `key`, `mode` and `value`, for each annotator; no skips
    chances: pd.Series  # by key, of being drawn

    @cached_property
    def estimating(self) -> pd.DataFrame:
        """The labels that may enter a figure: those given blind, to answers that were drawn."""
        labels = self.labels
        return labels[(labels["mode"] == "blind") & labels["key"].isin(self.chances.index)]

    @cached_property
    def standing(self) -> pd.DataFrame:
        """The labels by which mistakes are listed. An answer's review labels replace blind ones."""
        in_review = self.labels["mode"] == "review"
        return self.labels[in_review | ~self.labels["key"].isin(self.labels["key"][in_review])]

    @cached_property
    def items(self) -> pd.DataFrame:
        """By key, the `id` and the `chance` of each answer that enters the figures."""
        answers = self.answers[self.answers["key"].isin(self.estimating["key"])]
        items = answers.drop_duplicates("key").set_index("key")[["id"]].sort_index()
        return items.assign(chance=self.chances.reindex(items.index))

    def agreement(self, grades: pd.DataFrame, labels: pd.DataFrame) -> pd.Series:
        """Return, by key, the share of these labels that equal the grade.

        An unusable grade equals no label.
        """
        labels = labels[labels["key"].isin(grades.index)]
        graded = nearest_grades(grades["value"], self.scale).reindex(labels["key"]).to_numpy()
        return (labels["value"] == graded).groupby(labels["key"]).mean()


def nearest_grades(values: pd.Series, scale: Scale) -> pd.Series:
    """Return the value of the nearest grade, since a table may hold a score such as 0.8."""
    grades = np.array(list(scale.values.values()))
    nearest = np.abs(values.to_numpy(float)[:, None] - grades).argmin(axis=1)
    return pd.Series(grades[nearest], values.index).where(values.notna())


def compare(
    contenders: Sequence[Contender], labelled: LabelledAnswers
) -> tuple[list[JudgeScore], Recommendation | None]:
    """Return the scores, the most often right first, and a recommendation if labels allow one."""
    agreements = {
        contender.identity.id: labelled.agreement(contender.grades, labelled.estimating)
        for contender in contenders
    }
    scores = [
        _score(contender, agreements[contender.identity.id], labelled) for contender in contenders
    ]
    scores.sort(key=_rank)
    # A judge that was asked about only some answers may have had the easy ones.
    complete = [score for score in scores if score.agreement and not score.missing]
    if not complete:
        return scores, None
    head_to_head = _HeadToHead(agreements, labelled.items)
    recommended = _recommend(complete, head_to_head)
    for place, score in enumerate(scores):
        against = recommended.leader if score.id == recommended.judge else recommended.judge
        if score.agreement and score.id != against:
            shortfall = head_to_head.shortfall(score.id, against)
            scores[place] = score.model_copy(update={"shortfall": shortfall})
    return scores, recommended


def is_cheaper(judge: JudgeScore, other: JudgeScore) -> bool:
    """Whether `judge` is clearly cheaper. An unknown cost is neither cheaper nor dearer."""
    if judge.dollars_a_thousand is None or other.dollars_a_thousand is None:
        return False
    return judge.dollars_a_thousand < _CHEAPER * other.dollars_a_thousand


@dataclass(frozen=True)
class _HeadToHead:
    """Compares two judges answer by answer, so that what both get wrong cancels."""

    agreements: dict[str, pd.Series]  # by the judge's id
    items: pd.DataFrame

    def loses_little(self, judge: str, against: str) -> bool:
        """Whether the labels show that `judge` loses at most TOLERANCE of agreement."""
        return self._losses(judge, against).at_most(_WORST_LOSS) <= TOLERANCE

    def is_better(self, judge: str, against: str) -> bool:
        return self._losses(judge, against).at_most(_WORST_LOSS) < 0

    def shortfall(self, judge: str, against: str) -> Shortfall:
        """Return how much less often `judge` agrees with the labels than `against` does."""
        losses = self._losses(judge, against)
        return Shortfall(
            against=against,
            estimate=losses.mean,
            at_most=losses.at_most(_WORST_LOSS),
            labels_needed=self._labels_needed(losses),
        )

    def _losses(self, judge: str, against: str) -> QuestionMeans:
        """Return, for each question, the agreement of `against` less that of `judge`."""
        return QuestionMeans.of(self.agreements[against] - self.agreements[judge], self.items)

    def _labels_needed(self, losses: QuestionMeans) -> int | None:
        """Estimate how many more labels would show that little is lost. None if too many."""
        for times in range(1, _MOST_TIMES + 1):
            if losses.repeated(times).at_most(_WORST_LOSS) <= TOLERANCE:
                return (times - 1) * len(self.items)
        return None


def _rank(score: JudgeScore) -> tuple[float, bool, float, str]:
    """Sort the judge that agrees most often first.

    A tie goes to the judge in use, and then to the dearer: a tie alone shows no saving.
    """
    agreement = score.agreement.estimate if score.agreement else -1.0
    return -round(agreement, _DIGITS), not score.in_use, -(score.dollars_a_thousand or 0), score.id


def _recommend(ranked: Sequence[JudgeScore], head_to_head: _HeadToHead) -> Recommendation:
    """Choose the cheapest judge that is shown to lose little against the best."""
    in_use = next((score for score in ranked if score.in_use), ranked[0])
    # A cheap judge may lead by luck, so it must show that it loses little against the one in use.
    eligible = [
        score
        for score in ranked
        if not is_cheaper(score, in_use) or head_to_head.loses_little(score.id, in_use.id)
    ]
    leader = eligible[0]
    savings = [
        score
        for score in eligible
        if is_cheaper(score, leader) and head_to_head.loses_little(score.id, leader.id)
    ]
    choice = min(savings, key=lambda score: score.dollars_a_thousand or 0, default=leader)
    rivals = [score.id for score in ranked if score is not choice]
    return Recommendation(
        judge=choice.id,
        leader=leader.id,
        passed_over=None if ranked[0] is leader else ranked[0].id,
        may_be_better=[
            rival for rival in rivals if not head_to_head.loses_little(choice.id, rival)
        ],
        beats_in_use=head_to_head.is_better(choice.id, in_use.id),
        tolerance=TOLERANCE,
    )


def _score(contender: Contender, agreement: pd.Series, labelled: LabelledAnswers) -> JudgeScore:
    """Return one judge's agreement with the labels, its biases, its cost and its mistakes."""
    grades = contender.grades.reindex(agreement.index)
    interval = None
    if len(agreement):
        interval = QuestionMeans.of(agreement, labelled.items).interval(0.0, 1.0)
    return JudgeScore(
        **dict(contender.identity),
        in_use=contender.in_use,
        scored=len(grades),
        unusable=int(grades["value"].isna().sum()),
        missing=len(labelled.items) - len(grades),
        agreement=interval,
        biases=_biases(grades["value"], labelled),
        dollars_a_thousand=_dollars_a_thousand(grades, labelled.items),
        mistakes=_mistakes(contender.grades, labelled),
    )


def _dollars_a_thousand(grades: pd.DataFrame, items: pd.DataFrame) -> float | None:
    """Price a thousand answers by the labelled ones, which are the same for every judge."""
    if grades["dollars"].isna().all():
        return None
    return 1000 * QuestionMeans.of(grades["dollars"], items).mean


def _biases(values: pd.Series, labelled: LabelledAnswers) -> dict[str, ActionBias]:
    """Return, for each action, how much harsher than the labels the judge is on its answers."""
    scale = labelled.scale
    labels = labelled.estimating
    true_losses = scale.loss(labels["value"]).groupby(labels["key"]).mean()
    errors = (scale.loss(values) - true_losses).dropna()
    losses = [scale.loss(grade.value) for grade in scale.grades]
    widest = max(losses) - min(losses)
    biases = {}
    for action, keys in labelled.answers.groupby("action", sort=False)["key"]:
        of_action = errors[errors.index.isin(keys)]
        bias = None
        if len(of_action) >= FEWEST_FOR_BIAS:
            bias = QuestionMeans.of(of_action, labelled.items).interval(-widest, widest)
        biases[str(action)] = ActionBias(
            labelled=int(keys.isin(labelled.items.index).sum()), graded=len(of_action), bias=bias
        )
    return biases


def _mistakes(grades: pd.DataFrame, labelled: LabelledAnswers) -> list[Mistake]:
    """List the answers whose grade differs from a label that stands, the clearest cases first."""
    agreement = labelled.agreement(grades, labelled.standing)
    wrong = grades.reindex(agreement[agreement < 1].sort_values(kind="stable").index)
    names = {value: label for label, value in labelled.scale.values.items()}
    values = nearest_grades(wrong["value"], labelled.scale)
    return [
        Mistake(key=key, grade=names.get(value), reason=reason)
        for key, value, reason in zip(wrong.index, values, wrong["reason"], strict=True)
    ]
