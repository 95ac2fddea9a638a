"""What each node's help page tells an artist, above its inputs and outputs. By the node's id, in Markdown."""

ADVICE = {
    "GraftLoadDataset": """
Drop your pictures on this node, or put their folder in ComfyUI's `datasets` folder and choose it here. A picture's
caption is a `.txt` file with the same name. **Open gallery** lets you crop, caption and leave out pictures.

Type a `trigger`: the word that will call up your subject in prompts.

`folder` may also be the dataset file of kohya, musubi-tuner, ai-toolkit, OneTrainer or diffusion-pipe. To train on
several folders, connect one Load Dataset to the next.
""",
    "GraftDatasetFromImages": """
Use it for pictures that other nodes make or caption. For pictures in a folder, Load Dataset needs less memory.
""",
    "GraftCaptionDataset": """
Choose the `instruction` for what you train, and press Run. Captions that you already have are kept, and cancelling
loses none that are done.

Read the new captions in the Graft tab, where **Undo** takes them all back. To get another caption for a picture,
delete the one that it has.
""",
    "GraftSearchSettings": """
Connect it to Train LoRA's `search` as it comes. A few of your pictures are set aside to judge each try by, unless you
give validation pictures.

The tries count towards Train LoRA's `steps`, and its panel lists them. If you list more things to try, raise `budget`
or `steps`.
""",
    "GraftDatasetItems": """
Use it to caption or mask a dataset with any other node:

1. Connect `images` to the tagger or masker.
2. Connect what that node gives, and `items`, to Update Dataset.
3. Press Run.

A preview node in between shows only the first few pictures.
""",
    "GraftUpdateDataset": """
One Run does the whole dataset. The next does only the pictures that are new or changed, and those whose caption or
mask you deleted. If you change the nodes in between, other than their seeds, it does all again.

**Undo** is in the Graft tab.
""",
    "GraftUpdateRounds": """
Update Dataset adds this node by itself as it runs. Do not add it to a workflow.
""",
    "GraftPreviewDataset": """
Look here before a long run. The text starts with any problems, and names every file that is not used.

In the picture, what is pink is masked out, and an orange caption has no file of its own.
""",
    "GraftEncodeDataset": """
Connect the VAE and the text encoder that you generate with. The first Run takes a while. After that, only what you
have changed is encoded again.

Read the report under the node: it starts with any problems. While this node is in a subgraph, Load Dataset shows it.
""",
    "GraftDatasetFromLatents": """
Use it when you need a model's own nodes to prepare the pictures and prompts. Give each latent one prompt.

This data has no captions, so Text Settings cannot train on it.
""",
    "GraftClassImages": """
This is DreamBooth's prior preservation. Use it if your subject creeps into pictures that do not ask for it.

Type prompts for the kind of thing that you train, such as *a photo of a person*. Several broad prompts keep more of
the model than one narrow one. The node shows the first four pictures.
""",
    "GraftSliderPrompts": """
A slider is an adapter whose strength turns one quality up or down, such as age. Write both ends as whole prompts.

To make one from pairs of pictures, use Load Dataset's role `opposite` instead.
""",
    "GraftTrainLora": """
Type a `name`, and press Run. The adapter is saved in `output/loras`, and Load LoRA lists it at once.

- **If it stops,** press Run, and it goes on from its last checkpoint.
- **To train longer,** raise `steps` and press Run.
- **If you change what it learns from,** it starts a new run with a number after its name. Nothing is overwritten.

Click a preview to see it at full size, and drag the slider above it to see earlier ones. The settings nodes are all
optional.
""",
    "GraftAdapterSettings": """
Most runs do not need this node. Choose LoRA, LoKr or another kind in Train LoRA's `algorithm`. This node then shows
only the inputs for that kind.

If a name in `include` matches no layer, the error lists names like it.

To save a finished run in another way, change `file_dtype`, `reduce_to_rank`, `for_diffusers` or `save_tags`, and press
Run. It does not train again.
""",
    "GraftOptimizerSettings": """
Most runs do not need this node. It shows only the inputs that your optimiser and schedule use.

Prodigy finds its own learning rate, so leave Train LoRA's `learning_rate` at 0. AdamW8bit needs the package
bitsandbytes.
""",
    "GraftLossSettings": """
Training adds noise to your pictures, and the model learns to remove it. Much noise teaches layout and shape, and
little noise teaches detail and texture. As it comes, this node suits your model.

Connect `model`, and after a Run the node draws how often each amount of noise is trained.
""",
    "GraftTextSettings": """
Connect the same `clip` as to Encode Dataset. `adapter` trains the text encoder along with the model. `token` trains a
new word, which is also called textual inversion.

To use that word, write `embedding:` and the adapter's name in a prompt. With Train LoRA's `clip` output, the trigger
word itself does it.
""",
    "GraftPerformanceSettings": """
Most runs do not need this node: Graft measures your GPU and fits the run to it. You can change these settings in the
middle of a run, and it goes on where it was.
""",
    "GraftPreviewSettings": """
Type a few prompts with your trigger word, one to a line, and connect this node to Train LoRA's `previews`. The size,
`steps` and `cfg` suit your pictures and model until you set them.

Previews change nothing that is learnt, and one that fails does not stop the run.
""",
    "GraftLoadCheckpoint": """
Use it in place of Load LoRA, to try a run that you cancelled, or an earlier step of one that learnt too much.

To compare steps in your own workflow, choose `all` or several, and connect `labels` to Save Image's `filename_prefix`.
""",
    "GraftExportAdapter": """
Choose a run, or up to four LoRA files, and press Run. The node then links to each file that it made.

- **To make a file smaller,** set `rank`.
- **To merge,** choose several files or checkpoints. The result is as large as all of them together, so set `rank` too.
- **To publish,** choose a site in `card`.
""",
    "GraftCompareCheckpoints": """
Use it to pick the checkpoint to keep. The first column is the model alone, and every picture has the same seed.

Look for the earliest step that shows your subject well and still follows the prompt.
""",
    "GraftScoreCheckpoints": """
1. Choose `all` in Load Run Checkpoint, and generate with a few prompts and one seed.
2. Connect the pictures here, and that node's `labels`.
3. Connect a vision model and your dataset, or scores of your own.

A checkpoint that copies your training pictures wins only if all of them do.
""",
    "GraftCheckInstallation": """
Connect the model and the text encoder that you generate with, and press Run. It trains a small trial adapter, and
checks that the arithmetic is right and that Load LoRA reads the result. Nothing is saved.

A model that makes sound needs `data` too. If you report a bug, paste the report into it.
""",
    "GraftPracticeModel": """
Try Graft on it with no download and no GPU. It knows six colours, and these words:

- **Shapes:** circle, square, triangle, star, cross, house, tree, face and flower.
- **Backgrounds:** black, grey, white, sky, navy and mint.
""",
}
