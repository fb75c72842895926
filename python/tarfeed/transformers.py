"""The Hugging Face `Trainer`, extended to take a `tarfeed.Loader` wherever it takes a dataset."""

import copy
import dataclasses
from functools import partial
from typing import Any

import transformers

from ._dataset import Dataset
from ._form import LABELS, VALID
from ._gather import gathered
from ._loader import Loader
from ._prepared import PreparedLoader, Skipping

__all__ = ["Trainer"]

# Where the position stands among the callbacks' states in a checkpoint's trainer_state.json.
_KEY = "tarfeed"


class Trainer(transformers.Trainer):  # type: ignore[misc]
    """Takes the arguments of Hugging Face's own, and treats everything but Loaders as that does.

    A Loader's batches go to the model as they are, so name its outputs as the model's arguments.
    Its `batch_size`, `shuffle` and `seed` decide, and a checkpoint holds its position.
    """

    def __init__(
        self, model: Any = None, args: Any = None, data_collator: Any = None, *arguments: Any, **named: Any
    ) -> None:
        super().__init__(model, args, data_collator, *arguments, **named)
        self._has_own_collator = data_collator is not None
        self.add_callback(_KeepPosition())

    def get_train_dataloader(self) -> Any:
        if not isinstance(self.train_dataset, Loader):
            return super().get_train_dataloader()
        prepared = self._prepared(self.train_dataset, "per_device_train_batch_size")
        if prepared.loader._native.steps() is None:
            raise ValueError(
                "Trainer counts epochs by a length, and a Loader over a stream has none; set its steps_per_epoch"
            )
        self._train_batch_size = self.args.train_batch_size
        return prepared

    def get_eval_dataloader(self, eval_dataset: Any = None) -> Any:
        data = self.eval_dataset if eval_dataset is None else eval_dataset
        data = self.eval_dataset[data] if isinstance(data, str) else data
        if isinstance(data, Loader):
            return self._prepared(_for_evaluation(data), "per_device_eval_batch_size")
        return super().get_eval_dataloader(eval_dataset)

    def get_test_dataloader(self, test_dataset: Any) -> Any:
        if isinstance(test_dataset, Loader):
            return self._prepared(_for_evaluation(test_dataset), "per_device_eval_batch_size")
        return super().get_test_dataloader(test_dataset)

    def get_resumed_dataloader(self, dataloader: Any, num_batches: int) -> Any:
        if isinstance(dataloader, PreparedLoader):
            return Skipping(dataloader, num_batches)
        return super().get_resumed_dataloader(dataloader, num_batches)

    def evaluation_loop(self, dataloader: Any, *arguments: Any, **named: Any) -> Any:
        if isinstance(dataloader, PreparedLoader):
            self.gather_function = partial(_gather, dataloader, self.args.eval_use_gather_object)
        return super().evaluation_loop(dataloader, *arguments, **named)

    def _prepared(self, loader: Loader, size_argument: str) -> PreparedLoader:
        if loader._form.is_tuple:
            raise ValueError(
                "Trainer passes outputs to the model by name; give the Loader's fields as a dict"
            )
        if self._has_own_collator:
            raise ValueError(
                "a Loader makes its own batches, so data_collator would never be called; "
                "leave it out, and pad with tarfeed.Array"
            )
        # Trainer weighs losses and counts samples by this argument. One process may drive several GPUs.
        size, wanted = getattr(self.args, size_argument), loader.batch_size // max(self.args.n_gpu, 1)
        if size not in (wanted, getattr(transformers.TrainingArguments, size_argument)):
            raise ValueError(
                f"{size_argument} is {size}, and the Loader's batch_size is {loader.batch_size}; leave the first out"
            )
        setattr(self.args, size_argument, max(wanted, 1))
        return PreparedLoader(loader, self.accelerator, True, without=(*LABELS, VALID))


def _for_evaluation(loader: Loader) -> Loader:
    """A copy, so that each evaluation reads the same samples. It is not padded, since the loss would count repeats."""
    loader = copy.copy(loader)
    if loader._settings.tail == "pad":
        loader._settings = dataclasses.replace(loader._settings, tail="short")
    return loader


def _gather(loader: PreparedLoader, as_objects: bool, data: Any) -> Any:
    return gathered(data, loader.last_rows(), as_objects)


class _KeepPosition(transformers.TrainerCallback):  # type: ignore[misc]
    """Saves the position with each checkpoint, and refuses a resume that would not go on from it."""

    def on_epoch_begin(
        self, args: Any, state: Any, control: Any, train_dataloader: Any = None, **_: Any
    ) -> None:
        """Accelerate tells only a stream its epoch, and an indexed Dataset's `__seed__`s and mixes go by it too."""
        data = (
            None
            if isinstance(train_dataloader, PreparedLoader)
            else getattr(train_dataloader, "dataset", None)
        )
        if isinstance(data, Dataset) and not data._is_stream:
            data.set_epoch(int(state.epoch or 0))

    def on_step_end(
        self, args: Any, state: Any, control: Any, train_dataloader: Any = None, **_: Any
    ) -> None:
        if isinstance(train_dataloader, PreparedLoader):
            layout = _layout(train_dataloader, args)
            state.stateful_callbacks[_KEY] = {"state": train_dataloader.state_dict(), "layout": layout}

    def on_train_begin(
        self, args: Any, state: Any, control: Any, train_dataloader: Any = None, **_: Any
    ) -> None:
        if args.ignore_data_skip or not state.global_step:
            return
        if isinstance(train_dataloader, PreparedLoader) and (saved := state.stateful_callbacks.get(_KEY)):
            if saved["layout"] != (layout := _layout(train_dataloader, args)):
                raise ValueError(
                    f"the checkpoint has {saved['layout']} and this run has {layout}, so Trainer would lose its place; "
                    "keep both as they were, with the Loader's steps_per_epoch if the number of ranks has changed"
                )
            train_dataloader.load_state_dict(saved["state"])
        elif _is_stream(train_dataloader) and state.epoch >= 1:
            raise ValueError(
                "Trainer can find its place only in the first pass over a stream, and this checkpoint is past it; "
                "train on tarfeed.Loader(stream, fields, batch_size=..., steps_per_epoch=...), "
                "or set ignore_data_skip=True to start the stream again"
            )


def _layout(loader: PreparedLoader, args: Any) -> str:
    """Trainer works out its epoch from these and its step."""
    return f"{len(loader)} batches an epoch and {args.gradient_accumulation_steps} an update"


def _is_stream(dataloader: Any) -> bool:
    data = getattr(dataloader, "dataset", None)
    # Accelerate may have put a dataset of its own around it.
    data = getattr(data, "dataset", data)
    return isinstance(data, Dataset) and data._is_stream
