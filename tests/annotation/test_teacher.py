import copy
import shutil

import pytest
import torch
from torch.nn.modules.module import register_module_forward_hook

from hf_progress import TeacherAnnotator
from hf_progress.annotation.purchases import Purchaser
from hf_progress.data.conversation import with_answers
from hf_progress.data.images import decode_image
from hf_progress.data.scenes import scenes
from hf_progress.jobs.labels import show_labels
from hf_progress.models.tiny import tiny_vlm

from .rows import row

# The second answers differ only by the image.
LESSONS = [
    (row(0, "a", "b"), ["yes", "one"]),
    (row(250, "a", "b"), ["no", "two"]),
    (row(0, "c", images=0), ["it is ten"]),
]
WANTED, TAUGHT = [wanted for wanted, _ in LESSONS], [texts for _, texts in LESSONS]


@pytest.fixture(scope="module")
def teacher():
    """A tiny model that has learnt `LESSONS` by heart."""
    torch.manual_seed(0)
    model, processor = tiny_vlm(scenes(8))
    chats = [processor.apply_chat_template(with_answers(wanted.messages, texts)) for wanted, texts in LESSONS]
    images = [decode_image(image) for wanted in WANTED for image in wanted.images]
    batch = processor(text=chats, images=images, padding=True, return_tensors="pt")
    optimizer = torch.optim.Adam(model.parameters(), 3e-3)
    for _ in range(60):
        optimizer.zero_grad()
        model(**batch, labels=batch["input_ids"].masked_fill(batch["attention_mask"] == 0, -100)).loss.backward()
        optimizer.step()
    return model, processor


def test_a_teacher_answers_turn_by_turn_from_the_images(teacher, tmp_path):
    broken = row(1)
    broken.images = [b"junk"]
    purchaser = Purchaser(TeacherAnnotator(teacher, batch_size=3), tmp_path)
    assert purchaser.buy([broken, *WANTED], 0) == [None, *TAUGHT]


def test_a_reply_that_is_cut_short_is_not_an_answer(teacher, tmp_path):
    assert Purchaser(TeacherAnnotator(teacher, max_new_tokens=2), tmp_path).buy(WANTED, 0) == [*TAUGHT[:2], None]
    assert "raise max_new_tokens" in show_labels(tmp_path)


def test_a_teacher_in_a_folder_is_known_by_its_weights_and_leaves_the_random_state(teacher, tmp_path):
    for part in teacher:
        part.save_pretrained(tmp_path / "a/final")
    tiny_vlm(scenes(8))[0].save_pretrained(tmp_path / "other/final")
    purchaser, state = Purchaser(TeacherAnnotator(tmp_path / "a/final"), tmp_path / "run"), torch.get_rng_state()
    assert purchaser.buy(WANTED, 0) == TAUGHT
    assert torch.equal(torch.get_rng_state(), state)
    shutil.move(tmp_path / "a", tmp_path / "moved")
    moved, other = (TeacherAnnotator(tmp_path / name / "final").name for name in ("moved", "other"))
    assert purchaser.labelled_by == {"kind": "model", "name": moved}
    assert moved != other
    assert "/" not in moved


def test_a_teacher_kept_off_the_accelerator_does_not_emulate_half_precision(teacher, tmp_path, monkeypatch):
    for part in (copy.deepcopy(teacher[0]).bfloat16(), teacher[1]):
        part.save_pretrained(tmp_path / "half")
    monkeypatch.setattr(torch.accelerator, "is_available", lambda: True)
    monkeypatch.setattr(torch.cpu, "_is_avx512_bf16_supported", lambda: False)
    used = set()
    with register_module_forward_hook(lambda module, *_: used.update(weight.dtype for weight in module.parameters())):
        assert Purchaser(TeacherAnnotator(tmp_path / "half", device="cpu"), tmp_path / "run").buy(WANTED, 0) == TAUGHT
    assert used == {torch.float32}
