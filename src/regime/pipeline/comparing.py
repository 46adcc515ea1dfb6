"""A study's judges and its labels, gathered into judges.json. No model is asked here.

A *named* judge is one that `regime audit compare` was asked to try. A *frame* is the file in which
an audit's sample froze the grades of its day.
"""

import math
from collections.abc import Iterator
from pathlib import Path

import pandas as pd

from regime import storage
from regime.audit.judge_comparison import Contender, LabelledAnswers, compare
from regime.audit.scale import SKIP
from regime.audit.scoreboard import DisputedAnswer, JudgeIdentity, Scoreboard
from regime.pipeline.auditing import Audit
from regime.pipeline.judge_records import id_of_grades, judge_in_use, read_records
from regime.pipeline.project import Project

_LONGEST_TEXT = 1500  # characters of a question or an answer, since the file is committed
_ROUNDING = 1e-9  # grades that differ by less are the same


def write_scoreboard(project: Project, study: str) -> Scoreboard:
    """Write judges.json, with the judges of any second audit under `other`."""
    first, *others = Audit.every(project, study)
    board = _scoreboard(first)
    if others:
        board = board.model_copy(update={"other": _scoreboard(others[0])})
    storage.write_json(project.scoreboard(study), board.model_dump(mode="json"))
    return board


def named_folder(audit: Audit) -> Path:
    """Return where the records of named judges are kept."""
    return audit.folder / "judges"


def labels_of(audit: Audit) -> pd.DataFrame:
    """Return the labels of answers that the study still has, without skips."""
    labels = audit.current_labels[audit.current_labels["label"] != SKIP]
    if labels.empty:  # the keys of a large study take a while
        return labels
    labels = labels[labels["key"].isin(audit.judged["key"])]
    return labels.assign(value=labels["label"].map(audit.asked.values).astype(float))


def records_of(audit: Audit, keys: set[str]) -> list[tuple[JudgeIdentity, pd.DataFrame]]:
    """Return each judge that is on record, with its grades of these answers."""
    project = audit.project
    folders = (project.judges(audit.study), named_folder(audit), project.judge_cache(audit.study))
    return read_records(folders, audit.scale, keys)


def _scoreboard(audit: Audit) -> Scoreboard:
    """Score every known judge on one audit's labels. Without labels, the board is empty."""
    labels = labels_of(audit)
    ever_labelled = audit.current_labels.query("label != @SKIP")["key"].nunique()
    board = Scoreboard(
        kind=audit.scale.name,
        role=audit.scale.judge,
        option=audit.option,
        labelled=0,
        questions=0,
        listed_only=0,
        stale=ever_labelled - labels["key"].nunique(),
        judges=[],
        unscored=[],
        recommended=None,
        answers={},
    )
    if labels.empty:
        return board
    labelled = LabelledAnswers(audit.asked, audit.judged, labels, audit.chances())
    contenders = _contenders(audit, set(labels["key"]))
    scored = [contender for contender in contenders if not contender.grades.empty]
    unscored = [contender for contender in contenders if contender.grades.empty]
    scores, recommended = compare(scored, labelled)
    disputed = {mistake.key for score in scores for mistake in score.mistakes}
    return board.model_copy(
        update={
            "labelled": len(labelled.items),
            "questions": labelled.items["id"].nunique(),
            "all_drawn": bool(len(labelled.chances) and (labelled.chances >= 1).all()),
            "listed_only": labels["key"].nunique() - len(labelled.items),
            "judges": scores,
            "unscored": [contender.identity.name for contender in unscored],
            "recommended": recommended,
            "answers": _disputed_answers(labelled, disputed),
        }
    )


def _contenders(audit: Audit, keys: set[str]) -> list[Contender]:
    """Return the judge in use, those on record and those of the audit's frames, each once."""
    recorded = [Contender(*record) for record in records_of(audit, keys)]
    in_use = _in_use(audit, keys, recorded)
    contenders = [in_use]
    earlier = [judge for judge in recorded if judge.identity.id != in_use.identity.id]
    # Of two that repeat each other the first is kept, so the better known come first.
    earlier.sort(key=lambda judge: (judge.identity.setup is None, -len(judge.grades)))
    for contender in [*earlier, *_of_frames(audit, keys)]:
        if not any(_repeats(contender, kept) for kept in contenders):
            contenders.append(contender)
    return contenders


def _in_use(audit: Audit, keys: set[str], recorded: list[Contender]) -> Contender:
    """Return the judge in use, with the grades of judgements.parquet, which no label replaces."""
    judge = judge_in_use(audit.project, audit.study, audit.scale)
    judged = audit.judged[audit.judged["key"].isin(keys)].drop_duplicates("key").set_index("key")
    grades = pd.DataFrame(
        {"value": judged["value"], "reason": judged["claim"], "dollars": math.nan}
    )
    setup = None
    for record in recorded:
        if record.identity.id == judge.id:
            setup = record.identity.setup
            grades["dollars"] = record.grades["dollars"].reindex(grades.index)
    return Contender(JudgeIdentity(id=judge.id, name=judge.name, setup=setup), grades, in_use=True)


def _of_frames(audit: Audit, keys: set[str]) -> Iterator[Contender]:
    """Yield a judge for the grades in each frame. Earlier releases kept no more of past judges."""
    for file_name, values in audit.frozen_grades().items():
        judge = JudgeIdentity(
            id=id_of_grades(values), name=f"the {audit.scale.judge} of {file_name}"
        )
        values = values[values.index.isin(keys)]
        yield Contender(judge, pd.DataFrame({"value": values, "reason": "", "dollars": math.nan}))


def _repeats(contender: Contender, kept: Contender) -> bool:
    """Whether `contender` seems to be the judge `kept` again: no known set-up or grade differs.

    One judge can be on record twice, as when its table has grown, or a tried rubric has become the
    project's.
    """
    setup = contender.identity.setup
    kept_setup = kept.identity.setup
    if setup and kept_setup:
        setup = setup.model_copy(update={"rubric_is_added": kept_setup.rubric_is_added})
    if setup and setup != kept_setup:
        return False
    values = contender.grades["value"]
    if not values.index.isin(kept.grades.index).all():
        return False
    kept_values = kept.grades["value"].reindex(values.index)
    both_unusable = values.isna() & kept_values.isna()
    return bool((both_unusable | ((values - kept_values).abs() < _ROUNDING)).all())


def _disputed_answers(labelled: LabelledAnswers, keys: set[str]) -> dict[str, DisputedAnswer]:
    """Return the text, labels and notes of these answers, which some judge got wrong."""
    labels = labelled.standing.groupby("key")
    disputed = {}
    for key, rows in labelled.answers[labelled.answers["key"].isin(keys)].groupby("key"):
        answer = rows.iloc[0]
        of_answer = labels.get_group(key)
        disputed[str(key)] = DisputedAnswer(
            id=answer["id"],
            actions=list(rows["action"]),
            question=_shortened(answer["question"]),
            answer=_shortened(answer["answer"]),
            labels=list(of_answer["label"]),
            notes=[note for note in of_answer["note"] if note],
            estimates=key in labelled.items.index,
        )
    return disputed


def _shortened(text: str) -> str:
    """Cut out the middle, since a chat's last turn and a reference stand at the end."""
    if len(text) <= _LONGEST_TEXT:
        return text
    half = _LONGEST_TEXT // 2
    return f"{text[:half]} […] {text[-half:]}"
