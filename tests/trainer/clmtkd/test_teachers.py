import torch

from tests.support.teachers import build_stacked_teachers, extract_teacher, generate_examples
from trainer.networks.loop import use_seed


def test_each_teacher_in_the_stack_computes_what_torchs_own_encoder_does():
    with use_seed(0), torch.no_grad():
        teachers, inputs = (
            build_stacked_teachers(3, cpu := torch.device("cpu")),
            generate_examples(cpu)[0][:7],
        )
        for values in teachers.parameters():
            values += 0.2 * torch.randn_like(values)
        reference_outputs = torch.stack([extract_teacher(teachers, member)(inputs) for member in range(3)])
    torch.testing.assert_close(teachers.predict(inputs), reference_outputs, atol=1e-4, rtol=1e-4)
    assert (reference_outputs[0] - reference_outputs[1]).abs().mean() > 0.1


def test_seeding_does_not_initialise_a_gpu_whose_driver_is_too_old(monkeypatch):
    def raise_driver_error(*_):
        raise RuntimeError("The NVIDIA driver on your system is too old")

    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch.cuda, "is_initialized", lambda: False)
    monkeypatch.setattr(torch.cuda, "get_rng_state", raise_driver_error)
    before, draws = torch.get_rng_state(), []
    for _ in range(2):
        with use_seed(7):
            draws.append(torch.rand(1).item())
    assert draws[0] == draws[1] and torch.equal(torch.get_rng_state(), before)
