"""What every loss takes and gives."""

from typing import NamedTuple

import torch
from torch import Tensor

NO_OBJECT = -1


class Targets(NamedTuple):
    """Each picture's labels, padded to one length. They stay on the host, where counting them makes no GPU wait."""

    boxes: Tensor  # float32 [batch, objects, 4]: corners, in input pixels
    class_ids: Tensor  # int64 [batch, objects]: NO_OBJECT in the padding

    def objects(self) -> "Objects":
        picture, label = (self.class_ids != NO_OBJECT).nonzero(as_tuple=True)
        return Objects(picture, self.boxes[picture, label], self.class_ids[picture, label])


class Objects(NamedTuple):
    """A batch's labels as one list."""

    picture: Tensor
    boxes: Tensor
    class_ids: Tensor


def upload(device: torch.device, *tensors: Tensor) -> list[Tensor]:
    """An ordinary copy would wait until the GPU had finished all its queued work."""
    return [tensor.to(device, non_blocking=True) for tensor in tensors]


class Loss(NamedTuple):
    terms: dict[str, Tensor]  # each with its gain, for an average picture
    pictures: int
    positives: Tensor  # the predictions that were given an object to find

    @property
    def total(self) -> Tensor:
        """Summed over the pictures, as the usual learning rates expect."""
        return torch.stack(list(self.terms.values())).sum() * self.pictures
