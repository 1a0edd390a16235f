"""Lightning, the Hugging Face Trainer, and two processes under torchrun."""

import re
import subprocess
import sys
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch
from torch.testing import assert_close

import fastopt as fo
import fastopt.torch as ft


@pytest.mark.filterwarnings("ignore")
def test_lightning_trains_clips_and_resumes(tmp_path):
    import lightning

    class Module(lightning.LightningModule):
        def __init__(self, kind):
            super().__init__()
            torch.manual_seed(0)
            self.kind, self.layer = kind, torch.nn.Linear(3, 1)

        def training_step(self, batch, _):
            return (self.layer(batch[0])[:, 0] - batch[1]).square().mean()

        def configure_optimizers(self):
            optimizer = self.kind(self.parameters(), lr=0.05)
            return [optimizer], [torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.5)]

    X = np.random.default_rng(0).standard_normal((50, 3), np.float32)

    def run(kind, epochs, resume=None):
        module = Module(kind)
        quiet = {"logger": False, "enable_progress_bar": False, "enable_checkpointing": False}
        trainer = lightning.Trainer(
            max_epochs=epochs, gradient_clip_val=0.5, accelerator="cpu", **quiet
        )
        trainer.fit(module, ft.Loader(fo.Dataset(X, X.sum(1)), 8), ckpt_path=resume)
        trainer.save_checkpoint(tmp_path / "last.ckpt")
        return list(module.parameters())

    expected = run(torch.optim.AdamW, 4)
    run(ft.AdamW, 2)
    assert_close(run(ft.AdamW, 4, tmp_path / "last.ckpt"), expected)


def test_the_hugging_face_trainer_trains_and_resumes(tmp_path):
    import transformers

    tokens = torch.randint(50, (32, 8), generator=torch.Generator().manual_seed(0))
    config = transformers.GPT2Config(vocab_size=50, n_positions=8, n_embd=16, n_layer=1, n_head=2)

    def run(kind, resume=None):
        torch.manual_seed(0)
        model = transformers.GPT2LMHeadModel(config)
        arguments = transformers.TrainingArguments(
            str(tmp_path), max_steps=6, save_steps=3, use_cpu=True, report_to=[], disable_tqdm=True
        )
        rows = [{"input_ids": row, "labels": row} for row in tokens]
        optimizers = kind(model.parameters(), lr=0.01, eps=1e-4), None
        transformers.Trainer(model, arguments, train_dataset=rows, optimizers=optimizers).train(
            resume
        )
        return list(model.parameters())

    expected = run(torch.optim.AdamW)
    assert_close(run(ft.AdamW), expected)
    assert_close(run(ft.AdamW, str(tmp_path / "checkpoint-3")), expected)


def test_two_processes_match_one(tmp_path):
    launch = ["-m", "torch.distributed.run", "--nproc-per-node=2", "--rdzv-backend=c10d"]
    local = ["--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    command = [sys.executable, *launch, *local, "-m", "tests.distributed_worker", tmp_path]
    done = subprocess.run(command, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stderr[-6000:]
    assert done.stdout.count("all strategies match") == 2


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", ["AdamW", "SGD", "Lion"])
def test_lightnings_command_line_sets_the_rate_and_the_extras(name, monkeypatch):
    from lightning.pytorch.cli import LightningCLI
    from lightning.pytorch.demos.boring_classes import BoringModel

    monkeypatch.setattr(sys, "argv", ["train"])
    options = [
        f"--optimizer=fastopt.torch.{name}",
        "--optimizer.lr=0.25",
        "--optimizer.clip_norm=2",
    ]
    cli = LightningCLI(BoringModel, args=[*options, "--trainer.logger=false"], run=False)
    optimizer = cli.model.configure_optimizers()
    assert type(optimizer) is getattr(ft, name)
    assert (optimizer.defaults["lr"], optimizer.defaults["clip_norm"]) == (0.25, 2)


@pytest.mark.parametrize("original", [False, True])
def test_clipping_under_fsdp1_is_refused(python, tmp_path, original):
    program = f"""
        import torch, fastopt.torch
        from torch.distributed.fsdp import FullyShardedDataParallel
        torch.distributed.init_process_group("gloo", "file://{tmp_path}/s", rank=0, world_size=1)
        options = dict(device_id=torch.device("cpu"), use_orig_params={original})
        net = FullyShardedDataParallel(torch.nn.Linear(2, 2), **options)
        fastopt.torch.Adam(net.parameters())
        try:
            fastopt.torch.Adam(net.parameters(), clip_norm=1.0)
        except ValueError as error:
            print(error)
    """
    assert "clip each shard by its own norm" in python(program)


def recipe(name):
    """The class of that name in the manual."""
    blocks = re.findall(
        r"```python\n(.*?)```", (Path(__file__).parents[1] / "docs/torch.md").read_text(), re.DOTALL
    )
    exec(next(block for block in blocks if f"class {name}" in block), names := {})
    return names[name]


def test_the_recipe_for_hugging_face_evaluates_the_average(tmp_path):
    import transformers

    tokens = torch.randint(50, (8, 8), generator=torch.Generator().manual_seed(0))
    rows, results = [{"input_ids": row, "labels": row} for row in tokens], []
    config = transformers.GPT2Config(vocab_size=50, n_positions=8, n_embd=16, n_layer=1, n_head=2)
    quiet = {"use_cpu": True, "report_to": [], "disable_tqdm": True}
    for kind, limit, make in (
        (transformers.Trainer, 0.1, torch.optim.AdamW),
        (recipe("AveragingTrainer"), 0, partial(ft.AdamW, clip_norm=0.1, ema=0.8)),
    ):
        torch.manual_seed(0)
        model = transformers.GPT2LMHeadModel(config)
        arguments = transformers.TrainingArguments(
            str(tmp_path),
            max_steps=6,
            max_grad_norm=limit,
            eval_strategy="steps",
            eval_steps=3,
            **quiet,
        )
        optimizers = make(model.parameters(), lr=0.01, eps=1e-4), None
        trainer = kind(
            model, arguments, train_dataset=rows, eval_dataset=rows, optimizers=optimizers
        )
        trainer.train()
        results.append([param.clone() for param in model.parameters()])
    assert_close(*results)
    reported = [entry["eval_loss"] for entry in trainer.state.log_history if "eval_loss" in entry]
    trainer.save_model(str(tmp_path / "final"))

    def loss_of(net):
        return transformers.Trainer(net, arguments, eval_dataset=rows).evaluate()["eval_loss"]

    assert reported[-1] != pytest.approx(loss_of(model), abs=1e-3)
    assert reported[-1] == pytest.approx(loss_of(model.from_pretrained(tmp_path / "final")))
    assert reported[-1] == pytest.approx(trainer.predict(rows).metrics["test_loss"])


def small_trainer(kind, make, folder, **arguments):
    import transformers

    rows = [{"input_ids": row, "labels": row} for row in torch.arange(48).reshape(6, 8)]
    config = transformers.GPT2Config(vocab_size=50, n_positions=8, n_embd=16, n_layer=1, n_head=2)
    model = transformers.GPT2LMHeadModel(config)
    arguments |= {"use_cpu": True, "report_to": [], "disable_tqdm": True, "max_steps": 6}
    given = {"train_dataset": rows, "eval_dataset": rows}
    optimizers = make(model.parameters(), lr=0.01), None
    arguments = transformers.TrainingArguments(str(folder), **arguments)
    return (kind or transformers.Trainer)(model, arguments, optimizers=optimizers, **given)


def test_the_recipe_for_hugging_face_returns_to_the_best_average(tmp_path):
    often = {"eval_strategy": "steps", "eval_steps": 3, "save_steps": 3}
    best = {"load_best_model_at_end": True, "greater_is_better": True}  # so the first is best
    make = partial(ft.AdamW, ema=0.8)
    trainer = small_trainer(recipe("AveragingTrainer"), make, tmp_path, **often, **best)
    trainer.train()
    assert trainer.state.best_global_step == 3
    assert trainer.evaluate()["eval_loss"] == pytest.approx(trainer.state.best_metric)


def test_the_trainers_clipping_is_refused_after_a_step_in_backward(tmp_path):
    make = partial(ft.AdamW, step_in_backward=True)
    with pytest.raises(RuntimeError, match="max_grad_norm=0"):
        small_trainer(None, make, tmp_path).train()
    assert small_trainer(None, make, tmp_path, max_grad_norm=0).train().global_step == 6


@pytest.mark.filterwarnings("ignore")
def test_the_recipe_for_lightning_validates_the_average_and_saves_the_raw_weights(tmp_path):
    import lightning
    from lightning.pytorch.demos.boring_classes import BoringModel

    class Module(BoringModel):
        def validation_step(self, batch, _):
            self.validated = self.layer.weight.clone()

        def configure_optimizers(self):
            return ft.AdamW(self.parameters(), 0.1, clip_norm=0.01, ema=0.99)

    quiet = {"logger": False, "enable_progress_bar": False, "accelerator": "cpu"}
    callbacks = [recipe("ValidateTheAverage")()]
    trainer = lightning.Trainer(
        max_epochs=2, callbacks=callbacks, default_root_dir=tmp_path, **quiet
    )
    trainer.fit(module := Module())
    assert trainer.optimizers[0].grad_norm > 0.01
    assert_close(
        module.validated, trainer.optimizers[0].averaged_state_dict(module)["layer.weight"]
    )
    stored = torch.load(trainer.checkpoint_callback.best_model_path)
    assert_close(stored["averaged"]["layer.weight"], module.validated)
    saved = stored["state_dict"]["layer.weight"]
    assert torch.equal(saved, module.layer.weight)
    assert not torch.allclose(saved, module.validated)
