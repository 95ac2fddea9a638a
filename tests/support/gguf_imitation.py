"""Stands in for ComfyUI-GGUF where that pack is not installed. The numbers are the `gguf` package's.

It has the ways of the pack that a trainer trips over, and `test_gguf.py` holds it to them:

- every tensor of the file is a subclass, also an F32 one on a module that knows nothing of GGUF;
- a quantised layer's state dict holds meta tensors, and the largest layer's holds one more, `temp.weight`;
- the patcher is never the dynamic one, although the weights may have been loaded as for that.
"""

import comfy.model_patcher
import comfy.ops
import comfy.sd
import comfy.utils
import folder_paths
import gguf
import torch


class Packed(torch.Tensor):
    @property
    def shape(self):
        return vars(self).get("tensor_shape") or self.size()

    def detach(self):
        return self

    def to(self, *args, **kwargs):
        moved = super().to(*args, **kwargs)
        vars(moved).update(vars(self))
        return moved


class _Layer:
    def get_weight(self, tensor, dtype):
        values = gguf.dequantize(tensor.as_subclass(torch.Tensor).cpu().numpy(), tensor.tensor_type)
        return torch.from_numpy(values).to(tensor.device, dtype)

    def _dense(self, dtype):
        is_plain = self.weight.is_floating_point()
        return self.weight.as_subclass(torch.Tensor).to(dtype) if is_plain else self.get_weight(self.weight, dtype)

    def _load_from_state_dict(self, state, prefix, *unused):
        for name in ("weight", "bias"):
            if prefix + name in state:
                setattr(self, name, torch.nn.Parameter(state[prefix + name], requires_grad=False))

    def _save_to_state_dict(self, state, prefix, keep_vars):
        if self.weight.is_floating_point():
            return super()._save_to_state_dict(state, prefix, keep_vars)
        present = {name: p for name, p in self._parameters.items() if p is not None}
        state |= {prefix + name: torch.empty(p.size(), dtype=p.dtype, device="meta") for name, p in present.items()}
        if getattr(self.weight, "is_largest_weight", False):
            state[f"{prefix}temp.weight"] = torch.empty(self.weight.shape, dtype=torch.float16, device="meta")


class Operations(comfy.ops.manual_cast):
    class Linear(_Layer, comfy.ops.manual_cast.Linear):
        def forward(self, input):
            bias = self.bias if self.bias is None else self.bias.as_subclass(torch.Tensor).to(input.dtype)
            return torch.nn.functional.linear(input, self._dense(input.dtype), bias)

    class Embedding(_Layer, comfy.ops.manual_cast.Embedding):
        def forward(self, input, out_dtype=torch.float32):
            return self._dense(out_dtype)[input]


def _read(path):
    tensors = {}
    for entry in gguf.GGUFReader(path).tensors:
        tensors[entry.name] = packed = torch.tensor(entry.data).as_subclass(Packed)
        packed.tensor_type, packed.tensor_shape = entry.tensor_type, torch.Size(map(int, entry.shape[::-1]))
    if quantised := [tensor for tensor in tensors.values() if not tensor.is_floating_point()]:
        max(quantised, key=torch.numel).is_largest_weight = True
    return tensors


def _never_dynamic(patcher):
    return comfy.model_patcher.ModelPatcher(patcher.model, patcher.load_device, patcher.offload_device)


def load_unet(name, **unused):
    weights = _read(folder_paths.get_full_path("diffusion_models", name))
    return (_never_dynamic(comfy.sd.load_diffusion_model_state_dict(weights, {"custom_operations": Operations})),)


def load_clip(first, second, kind, names):
    """`names` gives ComfyUI's key for each of llama.cpp's."""
    paths = [folder_paths.get_full_path("text_encoders", name) for name in (first, second)]
    weights = [comfy.utils.load_torch_file(paths[0]), {names[key]: t for key, t in _read(paths[1]).items()}]
    clip = comfy.sd.load_text_encoder_state_dicts(
        weights,
        folder_paths.get_folder_paths("embeddings"),
        comfy.sd.CLIPType[kind.upper()],
        model_options={"custom_operations": Operations},
    )
    clip.patcher = _never_dynamic(clip.patcher)
    return (clip,)
