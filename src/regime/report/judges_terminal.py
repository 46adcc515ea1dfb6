"""A comparison of judges, in the terminal."""

from regime.audit.scoreboard import JudgeScore, Scoreboard
from regime.report import judges
from regime.report.terminal import say, show_table

_LONGEST_LINE = 200  # characters of a user's text


def show_scoreboard(board: Scoreboard, study: str, most_mistakes: int) -> None:
    """Print the judges' mistakes and scores. The advice comes last, where it stays in view."""
    for judge in board.judges:
        if judge.mistakes and most_mistakes:
            _show_mistakes(board, judge, most_mistakes)
    show_table(judges.scores(board))
    show_table(judges.biases(board))
    say("")
    for note in judges.notes(board):
        say(note, "dim")
    say(f"\n{judges.headline(board)}", "bold")
    for remark in judges.remarks(board, study):
        say(remark)


def _show_mistakes(board: Scoreboard, judge: JudgeScore, most: int) -> None:
    listed = judge.mistakes[:most]
    count = f"{len(listed):,} of {len(judge.mistakes):,}"
    say(f"\nWhere {judges.name(board, judge)} was wrong ({count})", "bold")
    for mistake in listed:
        heading, parts = judges.mistake_in_words(board, mistake)
        say(f"  {heading}")
        for caption, text in parts:
            say(f"    {caption + ':':<12}{_one_line(text)}")


def _one_line(text: str) -> str:
    line = " ".join(text.split())
    if len(line) <= _LONGEST_LINE:
        return line
    half = _LONGEST_LINE // 2
    return f"{line[:half]} ... {line[-half:]}"
