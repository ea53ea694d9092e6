"""A custom operator's body reads a pydantic model, which differs inside in every process."""

import pydantic
import torch

from tests.support.report import report


class Settings(pydantic.BaseModel):
    scale: int = 2


SETTINGS = Settings()


@torch.library.custom_op("case::scale", mutates_args=())
def scale(x: torch.Tensor) -> torch.Tensor:
    return x * Settings.model_validate(SETTINGS).model_dump()["scale"]


scale.register_fake(torch.empty_like)
x = torch.ones(4, 4)
report(torch.equal(torch.compile(lambda x: scale(x) @ x)(x), scale(x) @ x))
