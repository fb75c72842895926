"""A callback that keeps tarfeed's promises under Lightning, which adds it to each Trainer through an entry point.

It does nothing unless the training data comes from tarfeed. A Loader keeps its own count of epochs, since
Lightning's runs ahead after `max_steps` and behind a Loader that it cycles. The callback sees to it that a Loader
is inside an epoch only while Lightning is.
"""

import json
import sys
import weakref
from typing import Any

from ._dataset import Dataset
from ._loader import Loader

# Loaders that stand where an earlier `fit` left them, and not where the user put them.
_FITTED: "weakref.WeakSet[Loader]" = weakref.WeakSet()


def callback() -> Any:
    """Lightning is published under two names, and each accepts only subclasses of its own `Callback`."""
    packages = filter(None, map(sys.modules.get, ("lightning.pytorch", "pytorch_lightning")))
    return type("Tarfeed", (Hooks, *(package.Callback for package in packages)), {})()


class Hooks:
    def __reduce__(self) -> tuple[Any, ...]:
        return callback, ()

    def on_train_start(self, trainer: Any, module: Any) -> None:
        if not any(map(_is_ours, _loaders(trainer))):
            return
        # After a resume, Lightning may be about to ask for new loaders.
        trainer.fit_loop.setup_data()
        for loader in _loaders(trainer):
            _check_ranks(trainer, loader)
        # A DataLoader that has a state of its own has been resumed by now, and must be left alone.
        has_plain = any(_dataset(one) is not None and not _is_stateful(one) for one in _loaders(trainer))
        if has_plain:
            _check_resume(trainer)
        unloaded, misplaced = _unloaded_states(trainer), _misplaced(trainer)
        # Lightning has begun the first epoch before any callback could say which one it is.
        begins_again = (has_plain or unloaded or misplaced) and all(map(_can_begin_again, _loaders(trainer)))
        if begins_again:
            trainer.fit_loop._combined_loader.reset()
        for loader, state in unloaded.items():
            loader.load_state_dict(state)
        for loader in {*unloaded, *misplaced}:
            if _has_state(loader):
                _end_epoch(loader)
            else:
                loader.sampler.set_epoch(trainer.current_epoch)
        self.on_train_epoch_start(trainer, module)
        if begins_again:
            iter(trainer.fit_loop._data_fetcher)

    def on_train_epoch_start(self, trainer: Any, module: Any) -> None:
        for loader in _loaders(trainer):
            if isinstance(loader, Loader):
                loader._keeps_own_epoch = True
            elif (data := _dataset(loader)) is not None:
                data.set_epoch(trainer.current_epoch)

    def on_train_batch_end(self, trainer: Any, *_: Any) -> None:
        """`limit_train_batches`, or a longer loader beside it, may end the epoch before a Loader does."""
        if trainer.fit_loop.epoch_loop._num_ready_batches_reached():
            for loader in _own_loaders(trainer):
                _end_epoch(loader)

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
        if any(map(_is_ours, _loaders(trainer))) and combined._iterator is None:
            trainer.fit_loop._data_fetcher = None
        for loader in _own_loaders(trainer):
            loader._keeps_own_epoch = False

    def on_train_end(self, trainer: Any, module: Any) -> None:
        """A checkpoint that is saved later goes on after the last step that was made."""
        for loader in _own_loaders(trainer):
            loader.load_state_dict(_state_after_last_step(trainer, loader))
            loader._keeps_own_epoch = False
            _FITTED.add(loader)


def _loaders(trainer: Any) -> list[Any]:
    combined = trainer.fit_loop._combined_loader
    return [] if combined is None else list(combined.flattened)


def _own_loaders(trainer: Any) -> list[Loader]:
    return [loader for loader in _loaders(trainer) if isinstance(loader, Loader)]


def _is_ours(loader: Any) -> bool:
    return isinstance(loader, Loader) or _dataset(loader) is not None


def _has_state(loader: Loader) -> bool:
    return any(name == "load_state" for name, _ in loader._early_calls)


def _can_begin_again(loader: Any) -> bool:
    data = loader.dataset if isinstance(loader, Loader) else _dataset(loader)
    reads_standard_input = data is not None and "-" in data._native.sources()
    return not reads_standard_input and (isinstance(loader, Loader) or not _is_stateful(loader))


def _unloaded_states(trainer: Any) -> dict[Loader, Any]:
    """Lightning loads no positions from a checkpoint that it takes for the end of an epoch."""
    loop = trainer.fit_loop
    states = zip(filter(_is_stateful, _loaders(trainer)), loop._combined_loader_states_to_load, strict=False)
    return {loader: state for loader, state in states if isinstance(loader, Loader)}


def _misplaced(trainer: Any) -> list[Loader]:
    """The Loaders that may not stand at the start of the epoch that Lightning is about to begin."""
    return [
        loader
        for loader in _own_loaders(trainer)
        if (loader in _FITTED and not trainer.fit_loop.restarting)
        or (trainer.current_epoch > 0 and not _has_state(loader))
    ]


def _end_epoch(loader: Loader) -> None:
    """Leaves out the rest of the Loader's epoch.

    It is called even if nothing is left, or a resumed epoch with only one batch would be undone as a peek.
    """
    if not loader._settings.is_one_loop:
        loader.set_epoch(loader.epoch + loader._is_inside_epoch)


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
    if ranks > 1 and data is not None and data._sharing == "unsplit" and data._is_stream:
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
