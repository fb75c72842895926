"""A callback that keeps tarfeed's promises under Lightning, which adds it to each Trainer through an entry point.

It does nothing unless the training data comes from tarfeed.
"""

import json
import sys
from typing import Any

from ._dataset import Dataset
from ._loader import Loader


def callback() -> Any:
    """Lightning is published under two names, and each accepts only subclasses of its own `Callback`."""
    packages = filter(None, map(sys.modules.get, ("lightning.pytorch", "pytorch_lightning")))
    return type("Tarfeed", (Hooks, *(package.Callback for package in packages)), {})()


class Hooks:
    def __reduce__(self) -> tuple[Any, ...]:
        return callback, ()

    def on_train_start(self, trainer: Any, module: Any) -> None:
        for loader in _loaders(trainer):
            _check_ranks(trainer, loader)
        # A DataLoader that has a state of its own has been resumed by now, and must be left alone.
        plain = [
            loader
            for loader in _loaders(trainer)
            if _dataset(loader) is not None and not _is_stateful(loader)
        ]
        if not plain:
            return
        _check_resume(trainer)
        self.on_train_epoch_start(trainer, module)
        # Lightning has begun the first epoch before any callback could say which one it is.
        can_begin_again = all(isinstance(one, Loader) or not _is_stateful(one) for one in _loaders(trainer))
        if can_begin_again and not any("-" in _dataset(loader)._native.sources() for loader in plain):
            trainer.fit_loop._combined_loader.reset()
            iter(trainer.fit_loop._data_fetcher)

    def on_train_epoch_start(self, trainer: Any, module: Any) -> None:
        for data in map(_dataset, _loaders(trainer)):
            if data is not None:
                data.set_epoch(trainer.current_epoch)

    def on_save_checkpoint(self, trainer: Any, module: Any, checkpoint: dict[str, Any]) -> None:
        states = (
            checkpoint.get("loops", {}).get("fit_loop", {}).get("state_dict", {}).get("combined_loader", [])
        )
        for place, loader in enumerate(filter(_is_stateful, _loaders(trainer) if states else [])):
            if isinstance(loader, Loader):
                states[place] = _state_after_last_step(trainer, loader)

    def on_exception(self, trainer: Any, module: Any, exception: BaseException) -> None:
        """If a loop is refused as it begins, Lightning's own cleaning up would fail and hide the reason."""
        combined = trainer.fit_loop._combined_loader
        is_ours = any(isinstance(one, Loader) or _dataset(one) is not None for one in _loaders(trainer))
        if is_ours and combined._iterator is None:
            trainer.fit_loop._data_fetcher = None

    def on_train_end(self, trainer: Any, module: Any) -> None:
        """A checkpoint that is saved later, and a second `fit`, go on after the last step that was made."""
        for loader in _loaders(trainer):
            if isinstance(loader, Loader):
                loader.load_state_dict(_state_after_last_step(trainer, loader))


def _loaders(trainer: Any) -> list[Any]:
    combined = trainer.fit_loop._combined_loader
    return [] if combined is None else list(combined.flattened)


def _is_stateful(loader: Any) -> bool:
    return hasattr(loader, "state_dict") and hasattr(loader, "load_state_dict")


def _dataset(loader: Any) -> Any:
    """The Dataset inside one of torch's DataLoaders, also behind a `Subset`."""
    data = None if isinstance(loader, Loader) else getattr(loader, "dataset", None)
    data = getattr(data, "dataset", data)
    return data if isinstance(data, Dataset) else None


def _state_after_last_step(trainer: Any, loader: Loader) -> Any:
    """Where there is no length, Lightning holds a batch that it has fetched and not yet trained on."""
    fetcher = trainer.fit_loop._data_fetcher
    if getattr(fetcher, "batches", None):
        return json.loads(loader._position.state_before_last())
    has_ended_epoch = fetcher is not None and fetcher.length is None and fetcher.done
    return json.loads(loader._position.next_pass_state()) if has_ended_epoch else loader.state_dict()


def _check_ranks(trainer: Any, loader: Any) -> None:
    sharing = trainer.distributed_sampler_kwargs or {"rank": 0, "num_replicas": 1}
    rank, ranks, data = sharing["rank"], sharing["num_replicas"], _dataset(loader)
    if isinstance(loader, Loader) and loader._given_ranks == (None, None) and loader.world_size != ranks:
        raise ValueError(
            f"the Loader has found {loader.world_size} ranks, and the strategy shares the data among {ranks}; "
            f"give it rank={rank} and world_size={ranks}, from trainer.distributed_sampler_kwargs"
        )
    if ranks > 1 and data is not None and data._sharing == "unsplit" and data._native.length() is None:
        raise ValueError(
            "Lightning does not split a stream, so every rank would train on all of it; "
            "use .split_by_rank() in place of .unsplit(), or a tarfeed.Loader with steps_per_epoch"
        )


def _check_resume(trainer: Any) -> None:
    progress = trainer.fit_loop.epoch_loop.batch_progress
    is_inside_epoch = (
        0 < progress.current.processed < trainer.num_training_batches and not progress.is_last_batch
    )
    if trainer.ckpt_path and is_inside_epoch:
        raise ValueError(
            "the checkpoint is from the middle of an epoch, and torch's DataLoader would start that epoch again; "
            "train on tarfeed.Loader(data, batch_size=..., shuffle=True), which resumes exactly, "
            "or resume from the end of an epoch"
        )
