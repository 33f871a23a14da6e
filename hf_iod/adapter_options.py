"""Options that the methods with LoRA adapters share. Quick to import."""

from hf_iod.options import LearnOptions, option


class AdapterOptions(LearnOptions):
    """For the methods that train LoRA adapters and class heads."""

    epochs: float = option(8, "passes of the detection loss over a task's images", gt=0)
    max_steps: int = option(800, "limit on a task's training steps; 0 is no limit", ge=0)
    batch_size: int = option(2, "images in a step, over all processes", ge=1)
    lr: float = option(3e-4, "learning rate of the adapters", gt=0)
    head_lr: float = option(1e-3, "learning rate of the class heads beside them", gt=0)
    augment: bool = option(False, "train at random sizes, from 60% of the image size to all of it")
    flip: bool = option(False, "mirror half of the training images")
    crop: bool = option(False, "crop half of the training images at random")
    head_steps: int = option(
        300, "cheap steps for the heads alone, on fixed features of a one-stage base", ge=0
    )
    head_only_lr: float = option(5e-3, "learning rate of those steps", gt=0)

    @property
    def changes_images(self) -> bool:
        """If so, training cannot use cached features."""
        return self.augment or self.flip or self.crop
