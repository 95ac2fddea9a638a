"""What the user chooses about previews. Each field is a widget: its type, default, range and help."""

from typing import Annotated

from pydantic import Field

from ..host.sampling import SAMPLERS, SCHEDULERS
from ..training.fields import Settings, seed_field


class PreviewSettings(Settings):
    """Pictures or clips to make during training, with the same seed each time. Step 0 is the baseline."""

    prompts: Annotated[str, Field(description="One prompt to a line.", json_schema_extra={"multiline": True})] = ""
    negative: Annotated[str, Field(description="The negative prompt for all of them.")] = ""
    width: Annotated[int, Field(ge=16, le=8192, description="In pixels.")] = 1024
    height: Annotated[int, Field(ge=16, le=8192, description="In pixels.")] = 1024
    frames: Annotated[int, Field(ge=1, le=1024, description="More than 1 makes a clip, with a video model.")] = 1
    seed: Annotated[int, seed_field("The noise that the pictures start from.")] = 0
    steps: Annotated[int, Field(ge=1, le=1000, description="Sampling steps, as in KSampler.")] = 20
    cfg: Annotated[float, Field(ge=0, le=100, description="As in KSampler. Flux.1 and turbo models take 1.")] = 4
    sampler: Annotated[str, Field(description="As in KSampler.", json_schema_extra={"enum": SAMPLERS})] = "euler"
    scheduler: Annotated[str, Field(description="As in KSampler.", json_schema_extra={"enum": SCHEDULERS})] = "simple"
    every: Annotated[
        int, Field(ge=0, le=10_000_000, description="Steps between previews. 0 is at each checkpoint.")
    ] = 0

    @property
    def prompt_list(self) -> list[str]:
        """Without blank lines and repeats."""
        lines = (line.strip() for line in self.prompts.splitlines())
        return list(dict.fromkeys(filter(None, lines)))
