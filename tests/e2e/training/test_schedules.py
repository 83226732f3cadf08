"""The rates of a training, beside those of torch's schedulers."""

import pytest
import torch
from by_hand import Job, read_scores, toy_speech, write_features
from torch.optim.lr_scheduler import CosineAnnealingLR, LambdaLR

STEPS = 3  # In each epoch.


@pytest.mark.parametrize(
    ("schedule", "scheduler"),
    [
        (
            {"type": "cosine", "epochs": 5, "final_factor": 0.1},
            lambda optimizer: CosineAnnealingLR(optimizer, T_max=5 * STEPS, eta_min=0.002),
        ),
        (
            {"type": "noam", "warmup_steps": 7, "model_size": 16},
            lambda optimizer: LambdaLR(
                optimizer, lambda done: 16**-0.5 * min((done + 1) ** -0.5, (done + 1) * 7**-1.5)
            ),
        ),
    ],
)
def test_an_extended_training_has_torchs_rates(tmp_path, schedule, scheduler):
    params = {
        "train": write_features(tmp_path / "train", toy_speech(4 * STEPS, seed=1)),
        "model": {"layers": [{"type": "linear", "units": 4}]},
        "batch": {"max_sequences": 4},
        "learning_rate": 0.02,
        "schedule": schedule,
    }
    for epochs in (2, 5):
        job = Job(tmp_path / "job", "train", supervised=False, **params, num_epochs=epochs).ok()
    assert "resuming after 2 epochs" in job.log
    optimizer = torch.optim.SGD([torch.zeros(1, requires_grad=True)], lr=0.02)
    rates, steps = [], scheduler(optimizer)
    for _ in range(5 * STEPS):
        rates += steps.get_last_lr()
        optimizer.step()
        steps.step()
    found = [scores["rate"] for scores in read_scores(job / "learning_rates").values()]
    assert found == pytest.approx(rates[STEPS - 1 :: STEPS], rel=1e-9)
