"""Hugging Face Accelerate's `Accelerator`, extended to prepare a `tarfeed.Loader` as it does a `DataLoader`."""

import json
from pathlib import Path
from typing import Any

import accelerate

from ._gather import gathered
from ._loader import Loader
from ._prepared import PreparedLoader, Skipping

__all__ = ["Accelerator"]

_STATES = "tarfeed_loaders.json"


class Accelerator(accelerate.Accelerator):  # type: ignore[misc]
    """Takes the arguments of Accelerate's own, and treats everything but Loaders as that does.

    A prepared Loader gives torch tensors on `device`, and ends an accumulation with its last batch.
    `save_state` and `load_state` include its position.
    """

    def __init__(self, *arguments: Any, **named: Any) -> None:
        super().__init__(*arguments, **named)
        self._loaders: list[PreparedLoader] = []
        self._loaded: list[dict[str, Any]] = []
        """The states of the last checkpoint that was loaded, also for Loaders that are prepared later."""
        self.register_save_state_pre_hook(self._save_positions)
        self.register_load_state_pre_hook(self._load_positions)

    def prepare(self, *objects: Any, device_placement: list[bool | None] | None = None) -> Any:
        placements = dict(enumerate(device_placement or []))
        prepared = [
            self.prepare_data_loader(one, placements.get(place)) if isinstance(one, Loader) else one
            for place, one in enumerate(objects)
        ]
        return super().prepare(*prepared, device_placement=device_placement)

    def prepare_data_loader(
        self, data_loader: Any, device_placement: bool | None = None, *arguments: Any, **named: Any
    ) -> Any:
        if not isinstance(data_loader, Loader):
            return super().prepare_data_loader(data_loader, device_placement, *arguments, **named)
        for prepared in self._loaders:
            if prepared.loader is data_loader:
                return prepared
        is_placed = self.device_placement if device_placement is None else device_placement
        self._loaders.append(PreparedLoader(data_loader, self, is_placed))
        self._restore(len(self._loaders) - 1)
        return self._loaders[-1]

    def skip_first_batches(self, dataloader: Any, num_batches: int = 0) -> Any:
        """For a Loader, this reads nothing. After `load_state` the batches are not skipped a second time."""
        if isinstance(dataloader, PreparedLoader):
            return Skipping(dataloader, num_batches)
        return super().skip_first_batches(dataloader, num_batches)

    def gather_for_metrics(self, input_data: Any, use_gather_object: bool = False) -> Any:
        """In a loop over a Loader, each sample's result comes once and in order, also from a short last step."""
        active = self.gradient_state.active_dataloader
        if isinstance(active, PreparedLoader):
            return gathered(input_data, active.last_rows(), use_gather_object)
        if active is None and self._loaders:
            return gathered(input_data, None, use_gather_object)
        return super().gather_for_metrics(input_data, use_gather_object)

    def free_memory(self, *objects: Any) -> Any:
        self._loaders, self._loaded = [], []
        return super().free_memory(*objects)

    def _save_positions(self, models: object, weights: object, folder: str) -> None:
        on_each_node = self.project_configuration.save_on_each_node
        if self._loaders and (self.is_local_main_process if on_each_node else self.is_main_process):
            Path(folder, _STATES).write_text(json.dumps([loader.state_dict() for loader in self._loaders]))

    def _load_positions(self, models: object, folder: str) -> None:
        file = Path(folder, _STATES)
        self._loaded = json.loads(file.read_text()) if file.exists() else []
        for place in range(len(self._loaders)):
            self._restore(place)

    def _restore(self, place: int) -> None:
        """Loaders are matched with their states by the order in which they were prepared."""
        try:
            if place < len(self._loaded):
                self._loaders[place].load_state_dict(self._loaded[place])
        except ValueError:
            # A program that trains nothing loads a checkpoint for its weights, and may read any data.
            if self._optimizers:
                raise
