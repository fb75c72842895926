"""The Hugging Face Trainer and Accelerate on one rank. test_frameworks.py has two ranks."""

import pytest
import tarfeed
import torch
import transformers
from tarfeed.accelerate import Accelerator
from tarfeed.transformers import Trainer

pytestmark = pytest.mark.filterwarnings("ignore")
FIELDS = {"n": tarfeed.Int("cls"), "labels": tarfeed.Int("cls")}


class Mean(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.weight, self.steps = torch.nn.Parameter(torch.zeros(())), []

    def forward(self, n, labels=None):
        self.steps.append(n.tolist())
        return {"loss": self.weight * 0 + n.float().mean()}


def trainer(folder, data, **settings):
    quiet = {"report_to": "none", "disable_tqdm": True, "logging_strategy": "no", "use_cpu": True}
    return Trainer(Mean(), transformers.TrainingArguments(folder, **quiet | settings), train_dataset=data)


@pytest.mark.parametrize(
    ("settings", "mean"), [({"epochs": 1}, 4.5), ({"steps": 2}, 3.5), ({"pad_last": True}, 4.5)]
)
def test_each_evaluation_has_the_same_samples_and_no_repeats(ten, tmp_path, settings, mean):
    judge, loader = trainer(tmp_path, None), tarfeed.Loader(ten, FIELDS, batch_size=4, **settings)
    assert [judge.evaluate(loader)["eval_loss"] for _ in range(3)] == [pytest.approx(mean)] * 3


def test_the_seeds_of_an_indexed_dataset_resume_too(ten, tmp_path):
    def run(checkpoint=None):
        data = tarfeed.open(ten).map(lambda sample: {"n": sample["__seed__"]})
        one = trainer(tmp_path, data, per_device_train_batch_size=4, save_steps=2, num_train_epochs=3)
        one.train(checkpoint and str(tmp_path / f"checkpoint-{checkpoint}"))
        return one.model.steps

    whole = run()
    assert len({seed for step in whole for seed in step}) == 30
    assert [run(step) for step in (2, 4, 6)] == [whole[2:], whole[4:], whole[6:]]


def test_a_dict_of_keys_and_tensors_is_gathered_entry_by_entry(ten):
    accelerator = Accelerator(cpu=True)
    for batch in accelerator.prepare(tarfeed.Loader(ten, FIELDS, batch_size=12, pad_last=True)):
        result = accelerator.gather_for_metrics({"keys": batch["__key__"], "n": batch["n"]})
    assert list(map(int, result["keys"])) == result["n"].tolist() == list(range(10))
