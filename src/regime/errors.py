"""The one exception that means "the input is at fault, not the program"."""


class InputError(ValueError):
    """Bad input, with one line for each problem. The command line prints them and exits 2."""

    def __init__(self, *problems: str) -> None:
        super().__init__(*problems)
        self.problems = problems

    def __str__(self) -> str:
        return "\n".join(self.problems)
