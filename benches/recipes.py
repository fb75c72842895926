"""Two real training recipes, as the stock transforms that every contender is given."""

from typing import Any

RECIPES = ("timm", "multicrop")


def transforms_of(recipe: str) -> list[tuple[Any, int]]:
    """Each transform, with the number of views that it makes of a picture."""
    if recipe == "timm":
        from timm.data import create_transform

        settings = {"auto_augment": "rand-m9-mstd0.5-inc1", "re_prob": 0.25, "re_mode": "pixel"}
        return [(create_transform(224, is_training=True, interpolation="bicubic", **settings), 1)]
    return [(dino(224, (0.32, 1), solarize=0.1), 2), (dino(96, (0.05, 0.32), solarize=0), 8)]


def dino(size: int, scale: tuple[float, float], solarize: float) -> Any:
    from torchvision import transforms as T

    crop = [
        T.RandomResizedCrop(size, scale, interpolation=T.InterpolationMode.BICUBIC),
        T.RandomHorizontalFlip(),
    ]
    colours = [T.RandomApply([T.ColorJitter(0.4, 0.4, 0.2, 0.1)], 0.8), T.RandomGrayscale(0.2)]
    filters = [T.RandomApply([T.GaussianBlur(9)], 0.5), T.RandomSolarize(128, solarize)]
    return T.Compose([*crop, *colours, *filters, T.ToTensor(), T.Normalize(0.45, 0.225)])


def views_of(picture: Any, transforms: list[tuple[Any, int]]) -> list[Any]:
    return [transform(picture) for transform, views in transforms for _ in range(views)]
