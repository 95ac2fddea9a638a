"""The arguments that say how a run is computed, logged and published, and not what it learns."""

from ..keys import Keys
from ..reasons import CACHING, LOGGING, MEMORY, OUTPUT, PRECISION, PUBLISHING, SPEED

_AUTOMATIC = {
    MEMORY: "gradient_checkpointing gradient_checkpointing_cpu_offload gradient_checkpointing_skip_blocks "
    "cpu_offload_checkpointing unsloth_offload_checkpointing blocks_to_swap single_blocks_to_swap "
    "double_blocks_to_swap block_swap_h2d_only block_swap_ring_size use_pinned_memory_for_block_swap split_mode "
    "img_in_txt_in_offloading offload_inactive_dit lowram highvram mem_eff_save fused_backward_pass text_encoder_cpu "
    "t5xxl_device disable_mmap_load_safetensors disable_numpy_memmap vae_chunk_size vae_disable_cache vae_tiling "
    "vae_cache_cpu vae_spatial_tile_sample_min_size vae_sample_size vae_enable_patch_conv qwen_image_vae_2d",
    PRECISION: "mixed_precision full_fp16 full_bf16 no_half_vae vae_dtype dit_dtype text_encoder_dtype t5xxl_dtype "
    "fp8_base fp8_base_unet fp8_scaled fp8_vl fp8_t5 fp8_llm fp8_text_encoder convrot_int8 convrot_int8_bwd "
    "use_32bit_attention cuda_allow_tf32",
    SPEED: "xformers sdpa mem_eff_attn flash_attn flash3 sage_attn use_flash_attn use_sage_attn attn_mode split_attn "
    "compile torch_compile compile_backend compile_mode compile_dynamic compile_fullgraph compile_cache_size_limit "
    "dynamo_backend dynamo_mode dynamo_dynamic dynamo_fullgraph dynamo_use_dynamic dynamo_use_fullgraph "
    "cuda_cudnn_benchmark max_data_loader_n_workers persistent_data_loader_workers num_cpu_threads_per_process",
    CACHING: "cache_latents cache_latents_to_disk cache_text_encoder_outputs cache_text_encoder_outputs_to_disk "
    "cache_info skip_cache_check vae_batch_size text_encoder_batch_size tokenizer_cache_dir",
    OUTPUT: "output_dir save_model_as use_safetensors save_state save_state_on_train_end save_last_n_steps_state "
    "save_last_n_epochs_state save_clip save_t5xxl config_file run_control",
    "The panel has the charts": "logging_dir log_prefix",
    "Held-out pictures are scored at each checkpoint": "validation_seed validate_every_n_steps "
    "validate_every_n_epochs max_validation_steps",
}
_HARMLESS = {
    LOGGING: "log_with log_tracker_name log_tracker_config log_config log_grad_metrics use_wandb wandb_api_key "
    "wandb_run_name console_log_level console_log_file console_log_simple",
    PUBLISHING: "huggingface_repo_id huggingface_repo_type huggingface_repo_visibility huggingface_path_in_repo "
    "huggingface_token save_state_to_huggingface async_upload",
    "The file's metadata is Graft's own": "training_comment no_metadata metadata_title metadata_author "
    "metadata_description metadata_license metadata_tags metadata_usage_hint metadata_thumbnail metadata_merged_from "
    "metadata_trigger_phrase metadata_preprocessor metadata_is_negative_embedding metadata_reso metadata_arch",
    "For several GPUs, use torchrun with graft run": "multi_gpu gpu_ids main_process_port ddp_timeout "
    "ddp_gradient_as_bucket_view ddp_static_graph extra_accelerate_launch_args deepspeed",
    "Use Preview Dataset, or the chart of Loss Settings": "debug_dataset show_timesteps output_config",
}
_WITH_ANOTHER_KEY = (
    "num_machines show_timesteps_resolution show_timesteps_offset zero_stage zero3_init_flag zero3_save_16bit_model "
    "fp16_master_weights_and_gradients turbo_dit_cache turbo_lora_multiplier"
)


def pass_over_machinery(keys: Keys) -> None:
    for reason, names in _AUTOMATIC.items():
        keys.automatic(names, reason)
    for reason, names in _HARMLESS.items():
        keys.harmless(names, reason)
    keys.idle(_WITH_ANOTHER_KEY, "They act only with another key")
    keys.refuse(
        "resume resume_from_huggingface initial_step initial_epoch skip_until_initial_step",
        "The run starts anew. Its LoRA can be Adapter Settings' continue_from.",
    )
    keys.refuse("one_frame force_v2_1_time_embedding remove_first_image_from_target", "Graft lacks this.")
    keys.refuse("dit_in_channels", "The model's own channels are used.", neutral=16)
    keys.refuse("pos_emb_random_crop_rate enable_scaled_pos_embed", "Positions are embedded as in ComfyUI's sampling.")
