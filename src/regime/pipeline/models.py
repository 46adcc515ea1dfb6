"""A project's way to its language models: the cache, the client, the prompts and the rubrics."""

from regime.llm.cache import Cache
from regime.llm.client import Client
from regime.llm.prompts import Prompts
from regime.llm.settings import Serving
from regime.pipeline.params import checked
from regime.pipeline.project import Project


def cache(project: Project, study: str) -> Cache:
    return Cache(project.reply_cache, seed=project.bundled(study) / "replies")


def client(project: Project, study: str) -> Client:
    serving = checked(Serving, project.params.serving, "serving")
    return Client(cache(project, study), serving, project.reply_cache.parent / "logs")


def prompts(project: Project, study: str) -> Prompts:
    """The study's own templates, then those of its kind, then the shared ones."""
    folder, kind = project.root / "prompts", project.params.block(study).get("kind", study)
    return Prompts([folder / study, folder / kind, folder])
