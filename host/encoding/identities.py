"""What the encoders and their workflow add to cache keys.

The `repr` of what these methods return goes into the keys. Any change to those values, even from None to False, makes
users encode their datasets again.
"""

from collections.abc import Collection, Set
from dataclasses import dataclass, replace
from typing import Self

from ...dataset.data import Signatures
from ...dataset.given import Input
from ...dataset.inputs import offered_by
from ...dataset.media.cuts import Cut
from ...storage import digest
from ..conditioning.workflow import Workflow
from .prompts import Prompts


@dataclass(frozen=True)
class Identities:
    vae: str
    clip: str
    audio_vae: str | None
    clip_vision: str | None
    workflow: Workflow
    prompts: Prompts
    signatures: Signatures = ()  # under the names of the fields above

    def without_weights(self) -> Self:
        return replace(self, vae="vae", clip="clip", audio_vae="audio_vae", clip_vision="clip_vision")

    def signatures_for(self, kinds: Collection[Set[Input]]) -> Signatures:
        used = {self.clip, *(value for inputs in kinds for value in self.visual(inputs) if isinstance(value, str))}
        return tuple((name, signature) for name, signature in self.signatures if getattr(self, name) in used)

    def inputs(self, cut: Cut) -> frozenset[Input]:
        return self.workflow.select(offered_by(cut), is_clip=cut.frames > 1)

    def text_sees(self, inputs: Set[Input]) -> frozenset[Input]:
        return frozenset(inputs & self.workflow.text_sees)

    def bare(self) -> tuple[object, ...]:
        return self.vae, False, False

    def visual(self, inputs: Set[Input]) -> tuple[object, ...]:
        """All that a latent and its conditioning depend on, apart from the pixels and the sound."""
        workflow = self.workflow
        method = workflow.reference_method if Input.CONTROLS in inputs else None
        if inputs <= {Input.CONTROLS} and not (method or workflow.always):
            return self._as_in_first_release(inputs)
        names = sorted(kind.name for kind in inputs)
        audio_vae = self.audio_vae if Input.SOUND in inputs else None
        return self.vae, workflow.key, self.clip_vision, audio_vae, method, names

    def text(self, caption: str, seen: object) -> tuple[object, ...]:
        # An embedding's file may change while its name does not, so the loaded vectors count.
        embeddings = digest(self.prompts.tokens(caption)) if "embedding:" in caption else False
        return self.clip, caption, embeddings, (self.workflow.key, seen) if seen else None

    def _as_in_first_release(self, inputs: Set[Input]) -> tuple[object, ...]:
        edit_node = self.workflow.key if Input.CONTROLS in inputs else False
        clip_vision = self.clip_vision if Input.FIRST_FRAME in inputs else False
        return self.vae, edit_node, clip_vision


class ReleasedIdentities(Identities):
    """Release 0.1.0 gave a model only control pictures and a first frame, and only if it was asked to."""

    def inputs(self, cut: Cut) -> frozenset[Input]:
        return offered_by(cut) & {Input.CONTROLS, Input.FIRST_FRAME}

    def visual(self, inputs: Set[Input]) -> tuple[object, ...]:
        return self._as_in_first_release(inputs)
