"""What Graft uses of ComfyUI's internals, and whether the installed ComfyUI still has it.

An entry of `NEEDS` is a name, or a call as Graft makes it: positional arguments by their names, and keywords with
`=`. Add an entry whenever `host/` starts to use something new. This module must import whatever ComfyUI has changed,
so it looks ComfyUI's modules up only by name.
"""

import inspect
import pkgutil
from collections.abc import Callable, Iterator
from functools import cache
from typing import Literal

from .version import NEWEST_TESTED, OLDEST, comfyui_version, dotted

# A change in ComfyUI stops only the feature that needs it. Every feature needs what "everything" lists.
Feature = Literal["everything", "training", "sampling", "encoding", "captioning", "scoring", "practice"]

NEEDS: dict[Feature, dict[str, list[str]]] = {
    "everything": {
        "comfy.model_management": [
            "InterruptProcessingException",
            "mark_mmap_dirty(storage)",
            "throw_exception_if_processing_interrupted()",
            "unload_all_models()",
        ],
        "comfy.utils": ["ProgressBar(total)", "ProgressBar.update_absolute(self, value, total)"],
        "comfy_execution.utils": ["get_executing_context()"],
        "folder_paths": [
            "add_model_folder_path(folder_name, full_folder_path)",
            "filename_list_cache",
            "get_filename_list(folder_name)",
            "get_folder_paths(folder_name)",
            "get_full_path_or_raise(folder_name, filename)",
            "get_input_directory()",
            "get_output_directory()",
            "get_system_user_directory(name)",
        ],
    },
    "training": {
        "comfy.cli_args": ["args"],
        "comfy.clip_model": ["CLIPTextModel"],
        "comfy.clip_vision": ["Output"],
        "comfy.conds": ["CONDRegular(cond)"],
        "comfy.ldm.flux.math": ["_apply_rope1(x, freqs_cis)"],
        "comfy.ldm.modules.attention": ["REGISTERED_ATTENTION_FUNCTIONS", "attention_pytorch", "optimized_attention"],
        "comfy.lora": [
            "calculate_shape(patches, weight, key)",
            "calculate_weight(patches, weight, key)",
            "load_lora(lora, to_load)",
            "model_lora_keys_clip(model, key_map)",
            "model_lora_keys_unet(model, key_map)",
            "weight_adapter.adapters",
        ],
        "comfy.lora_convert": ["convert_lora(sd)"],
        "comfy.latent_formats": ["LatentFormat.process_in(self, latent)"],
        "comfy.model_base": [
            "BaseModel.apply_model(self, x, t, transformer_options=)",
            "BaseModel.get_dtype(self)",
            "BaseModel.get_dtype_inference(self)",
            "BaseModel.process_latent_in(self, latent)",
            "BaseModel.scale_latent_inpaint(self, x=, sigma=, noise=, latent_image=, denoise_mask=)",
            "Flux2",
        ],
        "comfy.model_management": [
            "cuda_device_context(device)",
            "device_supports_non_blocking(device)",
            "extra_reserved_memory()",
            "get_free_memory(dev)",
            "get_torch_device()",
            "get_torch_device_name(device)",
            "in_training",
            "intermediate_device()",
            "is_oom(e)",
            "should_use_bf16(device)",
            "soft_empty_cache()",
        ],
        "comfy.model_patcher": [
            "ModelPatcher.add_patches(self, patches)",
            "ModelPatcher.clone(self)",
            "ModelPatcher.get_model_object(self, name)",
            "ModelPatcher.is_dynamic(self)",
            "ModelPatcher.model_patches_models(self)",
        ],
        "comfy.model_sampling": [
            "CONST.calculate_denoised(self, sigma, model_output, model_input)",
            "CONST.noise_scaling(self, sigma, noise, latent_image)",
            "IMG_TO_IMG",
            "IMG_TO_IMG_FLOW",
            "ModelSamplingDiscrete",
            "V_PREDICTION",
            "V_PREDICTION_DDPM",
            "reshape_sigma(sigma, noise_dim)",
        ],
        "comfy.sampler_helpers": ["convert_cond(cond)"],
        "comfy.samplers": [
            "cond_cat(c_list)",
            "cond_equal_size(c1, c2)",
            "process_conds(model, noise, conds, device, latent_image, denoise_mask, seed=, latent_shapes=)",
        ],
        "comfy.sd": [
            "CLIPType",
            "load_checkpoint_guess_config(ckpt_path, output_vae=)",
            "load_clip(ckpt_paths, clip_type=)",
            "load_lora_for_models(model, clip, lora, strength_model, strength_clip)",
        ],
        "comfy.sd1_clip": ["SDClipModel", "load_embed(embedding_name, embedding_directory, embedding_size, embed_key)"],
        "comfy.utils": [
            "load_torch_file(ckpt, safe_load)",
            "pack_latents(latents)",
            "set_attr(obj, attr, value)",
            "unet_to_diffusers(unet_config)",
        ],
        "comfy.weight_adapter": ["LoRAAdapter.load(lora_key, lora, alpha, dora_scale, loaded_keys)"],
        "comfy_kitchen": [
            "int8_linear(x, weight, weight_scale, bias, out_dtype=, convrot=, convrot_groupsize=)",
            "registry.get_capable_backend(func_name, kwargs)",
            "registry.get_implementation(func_name, backend)",
        ],
        "comfy_kitchen.tensor": ["TensorWiseINT8Layout.quantize(tensor, per_channel=, convrot=, convrot_groupsize=)"],
        "comfy_kitchen.backends.eager.rope": ["apply_rope"],
    },
    "sampling": {
        "comfy.model_management": ["load_models_gpu(models, memory_required=)"],
        "comfy.model_patcher": ["create_model_options_clone(orig_model_options)"],
        "comfy.nested_tensor": ["NestedTensor(tensors)"],
        "comfy.sample": [
            "fix_empty_latent_channels(model, latent_image, downscale_ratio_spacial, downscale_ratio_temporal)",
            "prepare_noise(latent_image, seed, noise_inds)",
            "sample(model, noise, steps, cfg, sampler_name, scheduler, positive, negative, latent_image, denoise=, "
            "start_step=, last_step=, noise_mask=, seed=, disable_pbar=)",
        ],
        "comfy.samplers": [
            "CFGGuider.inner_sample(self, noise, latent_image, device, sampler, sigmas, denoise_mask, callback, "
            "disable_pbar, seed, latent_shapes)",
            "CFGGuider.outer_sample(self, noise, latent_image, sampler, sigmas, denoise_mask, callback, disable_pbar, "
            "seed, latent_shapes=)",
            "CFGGuider.sample(self, noise, latent_image, sampler, sigmas, denoise_mask, callback, disable_pbar, seed)",
            "CFGGuider.set_cfg(self, cfg)",
            "CFGGuider.set_conds(self, positive, negative)",
            "KSampler(model, steps, device, sampler, scheduler, denoise)",
            "KSampler.SAMPLERS",
            "KSampler.SCHEDULERS",
            "calc_cond_batch(model, conds, x_in, timestep, model_options)",
            "sampler_object(name)",
        ],
        "comfy.utils": ["get_attr(obj, attr)"],
    },
    "encoding": {
        "comfy.sd": [
            "CLIP.encode_from_tokens_scheduled(self, tokens)",
            "CLIP.tokenize(self, text)",
            "VAE.encode(self, pixel_samples)",
            "VAE.spacial_compression_encode(self)",
            "VAE.throw_exception_if_invalid(self)",
            "VAE.vae_output_dtype(self)",
        ],
        "comfy.utils": ["pack_latents(latents)", "reshape_mask(input_mask, output_shape)"],
    },
    "captioning": {
        "comfy.utils": ["PROGRESS_BAR_HOOK", "set_progress_bar_global_hook(function)"],
        "comfy_execution.graph": [
            "DynamicPrompt.add_ephemeral_node(self, node_id, node_info, parent_id, display_id)",
            "DynamicPrompt.all_node_ids(self)",
            "DynamicPrompt.get_node(self, node_id)",
        ],
        "comfy_execution.graph_utils": [
            "ExecutionBlocker(message)",
            "GraphBuilder.set_default_prefix(prefix_root, call_index, graph_index)",
            "is_link(obj)",
        ],
        "comfy_execution.progress": [
            "ProgressRegistry.finish_progress(self, node_id)",
            "ProgressRegistry.start_progress(self, node_id)",
            "get_progress_state()",
        ],
        "execution": [
            "get_input_data(inputs, class_def, unique_id, execution_list, dynprompt, extra_data)",
            "get_output_data(prompt_id, unique_id, obj, input_data_all, pre_execute_cb=, v3_data=)",
            "get_output_from_returns(return_values, obj)",
            "merge_result_data(results, obj)",
            "resolve_map_node_over_list_results(results)",
        ],
        "nodes": ["NODE_CLASS_MAPPINGS"],
    },
    "scoring": {"comfy.clip_vision": ["ClipVisionModel.encode_image(self, image, crop=)"]},
    "practice": {
        "comfy.latent_formats": ["LatentFormat"],
        "comfy.model_management": ["unet_offload_device()"],
        "comfy.model_patcher": ["ModelPatcher(model, load_device, offload_device)"],
        "comfy.sd": [
            "CLIP(target, embedding_directory=, tokenizer_data=, model_options=, disable_dynamic=)",
            "VAE(sd, config=, dtype=)",
        ],
        "comfy.sd1_clip": ["SD1ClipModel", "SD1Tokenizer"],
        "comfy.supported_models": ["FluxSchnell"],
        "comfy.supported_models_base": ["ClipTarget(tokenizer, clip)"],
    },
}


def require(feature: Feature) -> None:
    """Raise, with a message for the user, if ComfyUI has changed anything that the feature needs."""
    found = [*changes()["everything"], *changes()[feature]]
    if found:
        raise RuntimeError(explain(found))


@cache
def changes() -> dict[Feature, list[str]]:
    """For each feature, a phrase for each entry that the installed ComfyUI no longer fits."""
    found: dict[Feature, list[str]] = {}
    for feature, modules in NEEDS.items():
        found[feature] = []
        for module, entries in modules.items():
            found[feature] += _changes_in(module, entries)
    return found


def all_changes() -> list[str]:
    return [change for of_one_feature in changes().values() for change in of_one_feature]


def explain(found: list[str]) -> str:
    listed = "; ".join(dict.fromkeys(found))  # two features may need the same thing
    return (
        f"ComfyUI {comfyui_version()} has changed what Graft depends on: {listed}. This Graft was tested on ComfyUI "
        f"{dotted(OLDEST)} to {dotted(NEWEST_TESTED)}. Update Graft, or go back to an earlier ComfyUI."
    )


def _changes_in(module: str, entries: list[str]) -> Iterator[str]:
    for entry in entries:
        name, is_call, arguments = entry.removesuffix(")").partition("(")
        try:
            found = pkgutil.resolve_name(f"{module}:{name}")
        except (ImportError, AttributeError):
            yield f"{module}.{name} is gone"
            continue
        if is_call and not _accepts(found, arguments.replace(",", " ").split()):
            yield f"{module}.{name} takes other arguments"


def _accepts(function: Callable[..., object], arguments: list[str]) -> bool:
    """Whether a call with these arguments still fits the function.

    A positional parameter may have another name, as when a pack wraps the function. It may not have moved.
    """
    positional = [name for name in arguments if not name.endswith("=")]
    keywords = [name.removesuffix("=") for name in arguments if name.endswith("=")]
    signature = inspect.signature(function)
    try:
        signature.bind(*positional, **dict.fromkeys(keywords))
    except TypeError:
        return False
    parameters = list(signature.parameters)
    return all(parameters.index(name) == position for position, name in enumerate(positional) if name in parameters)
