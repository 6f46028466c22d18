import pytest
import torch

from hf_progress import InputError
from hf_progress.data.conversation import with_answers
from hf_progress.data.scenes import SKILLS, scene_pairs, scenes
from hf_progress.models.collator import AnswerCollator
from hf_progress.models.tiny import VLMS, tiny_vlm
from hf_progress.models.vlm import add_lora, freeze_tower, in_projector, in_tower, load_vlm

from .conversations import built, examples


def parts_with_gradients(model, processor):
    model(**AnswerCollator(processor, 999)(examples())).loss.backward()
    names = [name for name, weight in model.named_parameters() if weight.grad is not None]
    return {("projector" if in_projector(n) else "tower" if in_tower(n) else "language", "lora_" in n) for n in names}


@pytest.mark.parametrize("name", VLMS)
def test_lora_adapts_the_language_model_and_trains_the_whole_projector(name):
    model, processor = built(name)
    assert parts_with_gradients(add_lora(model, 2, 4), processor) == {("language", True), ("projector", False)}
    assert ("tower", True) in parts_with_gradients(add_lora(built(name)[0], 2, 4, tower=True), processor)


@pytest.mark.parametrize("name", VLMS)
def test_a_frozen_tower_leaves_the_projector_training_even_where_it_is_part_of_the_tower(name):
    model, processor = built(name)
    freeze_tower(model)
    assert parts_with_gradients(model, processor) == {("language", False), ("projector", False)}


@pytest.mark.parametrize("name", VLMS)
def test_a_saved_adapter_opens_with_its_projector(tmp_path, name):
    for part in built(name):
        part.save_pretrained(tmp_path / "base")
    model, processor = load_vlm(str(tmp_path / "base"))
    model = add_lora(model, 2, 4).eval()
    with torch.no_grad():
        for weight in model.parameters():
            weight += weight.requires_grad * 0.1 * torch.randn_like(weight)
    for part in (model, processor):
        part.save_pretrained(tmp_path / "run")
    opened, processor = load_vlm(str(tmp_path / "run"))
    batch = AnswerCollator(processor, 999)(examples())
    assert torch.equal(opened.eval()(**batch).logits, model(**batch).logits)


def test_a_tiny_models_vocabulary_gives_away_no_answer():
    pool = scenes(30)
    other = pool.map(lambda row: {"messages": with_answers(row["messages"], ["xylophone"])}, features=pool.features)
    assert tiny_vlm(pool)[1].tokenizer.get_vocab() == tiny_vlm(other)[1].tokenizer.get_vocab()
    with pytest.raises(InputError, match="tiny-qwen2-vl"):
        tiny_vlm(pool, "huge")


def test_scenes_follow_from_their_seed_and_hold_every_skill():
    assert scenes(99).data.table == scenes(99).data.table != scenes(99, seed=1).data.table
    assert set(scenes(99)["skill"]) == set(SKILLS)


def test_noise_moves_the_captions_of_the_marked_pairs_only():
    clean, noisy = scene_pairs(40), scene_pairs(40, noise=0.25)
    assert [a != b for a, b in zip(clean["caption"], noisy["caption"], strict=True)] == list(noisy["shuffled"])
    assert sum(noisy["shuffled"]) == 10


@pytest.mark.skipif(torch.accelerator.is_available(), reason="an accelerator runs half precision itself")
@pytest.mark.parametrize(("fast", "usual"), [(True, torch.bfloat16), (False, torch.float32)])
def test_half_weights_are_widened_for_a_processor_that_would_emulate_them(tmp_path, monkeypatch, fast, usual):
    monkeypatch.setattr(torch.cpu, "_is_avx512_bf16_supported", lambda: fast)
    model, processor = built("tiny")
    for part in (model.bfloat16(), processor):
        part.save_pretrained(tmp_path)
    assert load_vlm(str(tmp_path))[0].dtype == usual
    assert load_vlm(str(tmp_path), dtype="bfloat16")[0].dtype == torch.bfloat16
