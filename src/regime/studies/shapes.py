"""A small visual benchmark of our own: drawn scenes whose truth is known.

data/bundled/shapes/draw.py made the scenes, and its README tells where the replies came from.
"""

from regime.generation.settings import Model, Models, Probe, Risk, Tokens
from regime.studies.questions import OwnQuestions

_WHOLE_IMAGE = {"do_image_splitting": False}
_SMALL = Model(name="HuggingFaceTB/SmolVLM-256M-Instruct", image_options=_WHOLE_IMAGE)
_LARGER = Model(name="HuggingFaceTB/SmolVLM-500M-Instruct", image_options=_WHOLE_IMAGE)


class Shapes(OwnQuestions):
    models: Models = Models(direct=_SMALL, defer=_LARGER, judge=_LARGER)
    probes: tuple[Probe, ...] = ("samples", "blind", "verify_direct")
    risk: Risk = "judge"
    similarity: bool = True
    tokens: Tokens = Tokens(answer=4, context=24, probe=3, judge=36)

    is_benchmark = True


STUDY = Shapes
