"""Where the files are from which a new project is copied."""

from pathlib import Path


def template_folder() -> Path:
    """Return the folder that holds the params.yaml, dvc.yaml and prompts of a new project.

    A wheel carries a copy of the checkout's own files. An editable install reads them in place.
    """
    package = Path(__file__).parent.parent
    in_wheel = package / "template"
    return in_wheel if in_wheel.is_dir() else package.parent.parent
