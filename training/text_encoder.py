"""Trains adapters on the text encoders and a token for the trigger word, and unloads the encoders when that is done."""

from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial

import torch
from torch import Tensor, nn

from ..adapters.export import export
from ..adapters.settings import AdapterSettings
from ..adapters.targets import choose
from ..dataset.cache import Cache, key_of
from ..dataset.captions.triggers import word_pattern
from ..dataset.data import ConditioningEntry, Data, Sample
from ..host import folders
from ..host.device import upload
from ..host.encoding import text as host_text
from ..host.identity import clip_identity
from ..host.progress import progress_bar
from ..host.protocols import CLIP
from ..offload.plan import Keep, MemoryPlan
from ..runtime.tree import map_leaves
from ..storage import digest
from .context import TrainingContext
from .network import free_parameters
from .optimizers.optimizer_set import ParameterGroup
from .settings import TextSettings, TrainSettings

_ADAPTER_RATE_FACTOR = 1 / 4  # on the rate that a diffusion model's adapters of the same width would get
_TOKEN_RATE = 0.02  # with AdamW, as a share of the size of the token's first values
_RESIDENT_SHARE = 1 / 8  # of the memory cap. Encoders that take more are streamed.


@dataclass(frozen=True, eq=False)
class TextTraining:
    """What the Text Settings node gives."""

    settings: TextSettings
    clip: CLIP


class Token:
    """A textual-inversion embedding that stands for the trigger word: [tokens, width] for each encoder."""

    def __init__(self, trigger: str, initial: dict[str, Tensor], trained_encoders: Collection[str]) -> None:
        self.trigger = trigger
        self._initial = initial
        # Relative to the size of the initial values, since T5's are a thousand times CLIP's.
        self.changes = {name: nn.Parameter(torch.zeros_like(initial[name])) for name in trained_encoders}

    def vectors(self) -> dict[str, Tensor]:
        """An encoder that does not train keeps the words that the token started from."""
        vectors = dict(self._initial)
        for name, change in self.changes.items():
            vectors[name] = self._initial[name] + change * _root_mean_square(self._initial[name])
        return vectors

    @torch.no_grad()
    def take_over(self, vectors: Mapping[str, Tensor]) -> bool:
        """Goes on from another token's vectors. Returns False, and changes nothing, if they have another shape."""
        if any(name not in vectors or vectors[name].shape != change.shape for name, change in self.changes.items()):
            return False
        for name, change in self.changes.items():
            initial = self._initial[name]
            change.copy_((vectors[name].to(initial) - initial) / _root_mean_square(initial))
        return True

    def release(self) -> None:
        free_parameters(self.changes.values())
        self._initial.clear()


class TextEncoder:
    """The encoders of a CLIP as one. It is made with its adapters and its token, ready to encode."""

    def __init__(
        self,
        context: TrainingContext,
        text: TextTraining,
        run: TrainSettings,
        data: Data,
        more_prompts: Collection[str],
    ) -> None:
        """It will be asked only for the data's captions and for `more_prompts`."""
        assert context.text_network is not None
        self.network = context.text_network
        self.settings = text.settings
        self._clip = text.clip
        self._device = context.device
        self._identity = clip_identity(text.clip)
        self._prompts = list(dict.fromkeys([*_prompts_of(data), *more_prompts]))
        self._final_keys: dict[str, str] = {}  # in the cache, for each prompt, once training has stopped

        encoders = host_text.encoders(self.network.view)
        clip_encoders = [name for name, encoder in encoders.items() if host_text.is_clip(encoder)]
        chosen = clip_encoders if clip_encoders and self.settings.encoders == "automatic" else list(encoders)
        self._add_adapters(chosen, run)
        self.token = self._new_token(chosen, data) if self.settings.token else None
        self._cache = Cache(folders.cache(), f"text {self._identity}")
        context.on_exit(self._release)

        training = {_encoder_of(part.path) for part in self.network.adapters} | self._token_changes().keys()
        self._cache_outputs([name for name in encoders if name not in training])
        self._place_blocks(training, room=_RESIDENT_SHARE * context.memory_limit.cap)

    def encode(self, prompt: str) -> ConditioningEntry:
        if self._final_keys:
            return self._cache[self._final_keys[prompt]].load()
        clip = self._clip
        if self.token:
            clip = host_text.with_token(clip, self.token.trigger, self.token.vectors())
        return host_text.encode(self.network.view, clip, prompt, self._device)

    def encode_sample(self, sample: Sample) -> Sample:
        """The sample with its prompt encoded anew. The rest of its conditioning stays."""
        assert sample.prompt is not None
        embedding, extras = self.encode(sample.prompt)
        _, old_extras = sample.conditioning
        return replace(sample, conditioning=(embedding, old_extras | extras))

    def named_parameters(self) -> dict[str, nn.Parameter]:
        """By their keys in resume state."""
        token = {f"token.{name}": change for name, change in self._token_changes().items()}
        return self.network.adapters.named_parameters() | token

    def parameter_groups(self) -> list[ParameterGroup]:
        groups = []
        if self.network.adapters:
            groups.append(self.network.parameter_group(self.settings.adapter_learning_rate, _ADAPTER_RATE_FACTOR))
        if self.token:
            changes = list(self.token.changes.values())
            groups.append(ParameterGroup(changes, self.settings.token_learning_rate, _TOKEN_RATE))
        return groups

    def due_to_freeze(self, steps_done: int, steps: int) -> list[nn.Parameter]:
        """The parameters that have had their share of the run, and still train."""
        settings = self.settings
        adapter_share = settings.adapter_until if settings.adapter else 0
        due: list[nn.Parameter] = []
        if steps_done >= round(adapter_share * steps):
            due += self.network.adapters.named_parameters().values()
        if steps_done >= round(settings.token_until * steps):
            due += self._token_changes().values()
        return [parameter for parameter in due if parameter.requires_grad]

    @property
    def can_unload(self) -> bool:
        """Whether the encoders are still on the device, although nothing of theirs trains."""
        return not self._final_keys and not any(p.requires_grad for p in self.named_parameters().values())

    @torch.no_grad()
    def unload(self) -> None:
        """Encodes every prompt one last time into the cache, and takes the encoders off the device."""
        token = (self.token.trigger, self.token.vectors()) if self.token else None
        trained = digest(export(self.network.adapters, torch.float32), token)
        keys = {prompt: key_of(self._identity, trained, prompt) for prompt in self._prompts}

        def store(prompt: str) -> None:
            if not self._cache.find(keys[prompt]):
                self._cache.store(keys[prompt], self.encode(prompt))

        self._for_each_prompt(store)
        self._final_keys = keys
        self.network.unload()

    def _add_adapters(self, encoders: Collection[str], run: TrainSettings) -> None:
        network = self.network
        if network.continued.entries:
            network.adapters.add_from_file(network.continued.entries, run.adapter.continue_from)
        elif self.settings.adapter:
            blocks = [block for block in network.blocks if _encoder_of(block) in encoders and not _is_vision(block)]
            rank = self.settings.rank or run.rank
            ranks = choose(network.layers, blocks, network.adapters.catalogue, rank, AdapterSettings())
            network.adapters.add_new(ranks, run.rank, run.algorithm, run.adapter, run.seed)

    def _new_token(self, encoders: Collection[str], data: Data) -> Token:
        triggers = {example.options.trigger.strip() for example in data.with_role("train") if example.options} - {""}
        if len(triggers) != 1:
            raise ValueError(f"`token` needs one `trigger` in Load Dataset, but there are {len(triggers)}.")
        (trigger,) = triggers
        if not any(word_pattern(trigger).search(prompt) for prompt in self._prompts):
            raise ValueError(f"No caption holds {trigger!r} as a word of its own, so `token` would learn nothing.")
        words = self.settings.token_start.strip() or trigger
        return Token(trigger, host_text.word_vectors(self.network.view, self._clip, words, self._device), encoders)

    def _token_changes(self) -> dict[str, nn.Parameter]:
        return self.token.changes if self.token else {}

    @torch.no_grad()
    def _cache_outputs(self, names: Sequence[str]) -> None:
        """These encoders do not train. They read every prompt now, and then answer from the cache."""
        if not names:
            return
        encoders = host_text.encoders(self.network.view)
        for name in names:
            encoder = encoders[name]
            encoder.encode_token_weights = partial(self._cached_output, name, encoder.encode_token_weights)
        self._for_each_prompt(self.encode)

    def _cached_output(self, name: str, encode: Callable[[object], object], tokens: object) -> tuple[object, ...]:
        key = key_of(self._identity, name, digest(tokens))
        if not self._cache.find(key):
            self._cache.store(key, encode(tokens))
        return map_leaves(self._cache[key].load(), Tensor, partial(upload, device=self._device))

    def _place_blocks(self, training: Collection[str], room: float) -> None:
        executor = self.network.executor
        sizes = {block: size for block, size in executor.streamer.sizes.items() if _encoder_of(block) in training}
        executor.streamer.forget(executor.streamer.sizes.keys() - sizes.keys())
        streamed = frozenset(sizes) if sum(sizes.values()) > room else frozenset()
        executor.follow_memory_plan(MemoryPlan(dict.fromkeys(self.network.blocks, Keep.INPUTS), streamed))

    def _for_each_prompt(self, work: Callable[[str], object]) -> None:
        progress = progress_bar()
        for done, prompt in enumerate(self._prompts, 1):
            work(prompt)
            progress(done, len(self._prompts))

    def _release(self) -> None:
        if self.token:
            self.token.release()
        with suppress(OSError):  # the cache's index only saves work
            self._cache.close()


def _root_mean_square(vectors: Tensor) -> Tensor:
    return vectors.square().mean().sqrt()


def _encoder_of(path: str) -> str:
    """Such as `clip_l`, from the path of a layer or a block."""
    return path.partition(".")[0]


def _is_vision(block: str) -> bool:
    """Whether it is in a vision-language encoder's `visual` or `vision_model`, which does not run for a caption."""
    return "vis" in block


def _prompts_of(data: Data) -> list[str]:
    prompts = []
    for example in data.examples:
        for text in (text for variant in example.variants for text in variant.all_texts):
            if text.prompt is None:
                raise ValueError(
                    f"Graft cannot encode the caption of {example.name} again, so Text Settings cannot train on it. "
                    "They take data from Encode Dataset or Class Images, without pictures or lyrics that the text "
                    "encoder sees."
                )
            prompts.append(text.prompt)
    return prompts
