"""What the settings classes share."""

from pydantic import BaseModel, ConfigDict, Field
from pydantic.fields import FieldInfo


class Settings(BaseModel):
    """Saved workflows hold widget values by position, so a new field goes last."""

    model_config = ConfigDict(frozen=True, extra="forbid")


def rate_field(description: str) -> FieldInfo:
    return Field(ge=0, le=10, description=description, json_schema_extra={"step": 1e-7})


def seed_field(description: str) -> FieldInfo:
    return Field(ge=0, le=2**64 - 1, description=description, json_schema_extra={"control_after_generate": "fixed"})
