"""Trains the text encoder's adapters and the trigger's token, and then puts the encoder away."""

import re
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from ..adapters.settings import AdapterSettings
from ..adapters.targets import choose
from ..dataset.cache import Cache, key_of
from ..dataset.captions import trigger_pattern
from ..dataset.data import Data, Sample
from ..host import folders
from ..host import layers as host_layers
from ..host.encoding import text as host_text
from ..host.identity import clip_identity
from ..host.lora.file import LoraFile
from ..host.progress import progress_bar
from ..host.view import release
from ..offload.executor import Executor
from ..offload.plan import Keep, Plan
from ..storage import digest
from .network import Network, empty
from .optimizers import Group
from .settings import TextSettings

_TOKEN_RATE = 0.02  # with AdamW, as a share of the size of the token's first values


@dataclass(frozen=True, eq=False)
class TextTraining:
    """What the Text Settings node gives."""

    settings: TextSettings
    clip: Any


def _prompts(data: Data) -> list[str]:
    texts = [(e.name, text) for e in data.examples for variant in e.variants for text in variant.all_texts]
    if wordless := [name for name, text in texts if text.prompt is None]:
        raise ValueError(
            f"Graft cannot encode the caption of {wordless[0]} again, so Text Settings cannot train on it. They take "
            "data from Encode Dataset or Class Images, without control pictures that the text encoder sees."
        )
    return [text.prompt for _, text in texts if text.prompt is not None]


class TextTrainer:
    def __init__(self, text: TextTraining, view: Any, device: torch.device, start: LoraFile | None) -> None:
        self.settings, self._clip, self._device = text.settings, text.clip, device
        self.identity = clip_identity(text.clip)
        self.network = Network(view, text.clip.patcher, torch.float32, start, device)
        self._encoders = host_text.encoders(self.network.view)
        clips = [name for name, encoder in self._encoders.items() if host_text.is_clip(encoder)]
        self._trained = clips if clips and self.settings.encoders == "automatic" else list(self._encoders)
        self.trigger = ""
        self._first: dict[str, Tensor] = {}
        self._moves: dict[str, nn.Parameter] = {}  # the token's, relative: T5's values are a thousand times CLIP's
        self._stored: dict[str, str] = {}  # the cache's key for each prompt, once training has stopped
        host_layers.place_the_rest(self.network.view, device)
        self.executor = Executor(self.network.blocks, self.network.layers, device)

    def attach(self, algorithm: str, rank: int, seed: int, adapter: AdapterSettings) -> None:
        network = self.network
        if network.start.entries:
            network.adapters.resume(network.start.entries, adapter.continue_from)
        elif self.settings.adapter:
            # A model with eyes does not use them for a caption.
            blocks = [b for b in network.blocks if b.partition(".")[0] in self._trained and "vis" not in b]
            ranks = choose(
                network.layers, blocks, network.adapters.catalogue, self.settings.rank or rank, AdapterSettings()
            )
            network.adapters.start(ranks, rank, algorithm, adapter, seed)

    def prepare(self, data: Data, more_prompts: Collection[str], room: float) -> None:
        """Encoders that do not train read every prompt now, and are not needed again."""
        self._prompts = list(dict.fromkeys([*_prompts(data), *more_prompts]))
        self._cache = Cache(folders.cache(), f"text {self.identity}")
        if self.settings.token:
            self._start_token(data)
        busy = {*self._moves, *(part.path.partition(".")[0] for part in self.network.adapters)}
        if idle := self._encoders.keys() - busy:
            for name in idle:
                encoder = self._encoders[name]
                encoder.encode_token_weights = partial(self._remembered, name, encoder.encode_token_weights)
            self._encode_all(lambda prompt: None)
        sizes = {block: size for block, size in self.executor.streamer.sizes.items() if block.partition(".")[0] in busy}
        streamed = frozenset(sizes if sum(sizes.values()) > room else ())
        self.executor.streamer.dismiss(self.executor.streamer.sizes.keys() - sizes.keys())
        self.executor.adopt(Plan(dict.fromkeys(self.network.blocks, Keep.INPUTS), streamed))

    def _start_token(self, data: Data) -> None:
        triggers = {e.options.trigger.strip() for e in data.with_role("train") if e.options} - {""}
        if len(triggers) != 1:
            raise ValueError(f"`token` needs one `trigger` in Load Dataset, but there are {len(triggers)}.")
        (self.trigger,) = triggers
        if not any(re.search(trigger_pattern(self.trigger), prompt, re.IGNORECASE) for prompt in self._prompts):
            raise ValueError(f"No caption holds {self.trigger!r} as a word of its own, so `token` would learn nothing.")
        words = self.settings.token_start.strip() or self.trigger
        self._first = host_text.word_vectors(self.network.view, self._clip, words, self._device)
        self._moves = {name: nn.Parameter(torch.zeros_like(self._first[name])) for name in self._trained}

    def _remembered(self, name: str, encode: Callable[[Any], Any], tokens: Any) -> Any:
        key = key_of(self.identity, name, digest(tokens))
        if not self._cache.find(key):
            self._cache.store(key, encode(tokens))
        return self._cache[key].load()

    @torch.no_grad()
    def _encode_all(self, key: Callable[[str], str | None]) -> None:
        bar = progress_bar()
        for done, prompt in enumerate(self._prompts, 1):
            if not ((name := key(prompt)) and self._cache.find(name)):
                entry = self.encode(prompt)
                if name:
                    self._cache.store(name, entry)
            bar(done, len(self._prompts))

    def vectors(self) -> dict[str, Tensor]:
        """The token for every encoder. One that does not train gets the words that the token started from."""
        moved = {name: move * self._first[name].square().mean().sqrt() for name, move in self._moves.items()}
        return {name: first + moved.get(name, 0) for name, first in self._first.items()}

    def encode(self, prompt: str) -> tuple[Tensor, dict[str, Any]]:
        if self._stored:
            return self._cache[self._stored[prompt]].load()
        clip = host_text.with_token(self._clip, self.trigger, self.vectors()) if self.trigger else self._clip
        return host_text.encode(self.network.view, clip, prompt, self._device)

    def reword(self, sample: Sample) -> Sample:
        assert sample.prompt is not None
        tokens, extras = self.encode(sample.prompt)
        return replace(sample, conditioning=(tokens, sample.conditioning[1] | extras))

    def named_parameters(self) -> dict[str, nn.Parameter]:
        return self.network.adapters.named_parameters() | {f"token.{name}": p for name, p in self._moves.items()}

    def groups(self) -> list[Group]:
        settings = self.settings
        groups = [self.network.group(settings.adapter_learning_rate, 1 / 4)] if self.network.adapters else []
        if self._moves:
            groups.append(Group(list(self._moves.values()), settings.token_learning_rate, _TOKEN_RATE))
        return groups

    def advance(self, done: int, steps: int, freeze: Callable[[Sequence[nn.Parameter]], None]) -> bool:
        """Stop whatever has had its share of the run. True at the moment when the encoder leaves the device."""
        shares = self.settings.adapter_until * self.settings.adapter, self.settings.token_until
        kinds = self.network.adapters.named_parameters().values(), self._moves.values()
        for share, parameters in zip(shares, kinds, strict=True):
            if done >= round(share * steps) and any(parameter.requires_grad for parameter in parameters):
                freeze(list(parameters))
        if self._stored or any(parameter.requires_grad for parameter in self.named_parameters().values()):
            return False
        trained = digest(self.network.adapters.named_parameters(), self.network.start, self.trigger, self.vectors())
        keys = {prompt: key_of(self.identity, trained, prompt) for prompt in self._prompts}
        self._encode_all(keys.get)
        self._stored = keys
        self._put_away()
        return True

    def _put_away(self) -> None:
        self.executor.streamer.close()
        for layer in self.network.layers.values():
            layer.fetch = None
        release(self.network.view)

    def release(self) -> None:
        if not self._stored:
            self._put_away()
        self.network.release()
        empty(self._moves.values())
        self._first.clear()
        with suppress(AttributeError, OSError):  # its index only saves work
            self._cache.close()
