job: extension
config:
  name: lighthouse_flux
  process:
    - type: sd_trainer
      trigger_word: l1ght
      network:
        type: lora
        linear: 4
        linear_alpha: 1
      datasets:
        - folder_path: D:\lora\lighthouse\img
          caption_ext: txt
          caption_dropout_rate: 0.05
          resolution: [512, 1024]
      train:
        steps: 1200
        noise_scheduler: flowmatch
        optimizer: adamw
        lr: 1e-3
        ema_config:
          use_ema: true
          ema_decay: 0.9
      model:
        name_or_path: black-forest-labs/FLUX.1-dev
        is_flux: true
        quantize: true
      sample:
        sample_every: 300
        prompts:
          - "[trigger] in a storm --m 0.8"
          - "[name] at dawn"
