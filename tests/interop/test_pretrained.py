"""Published models, exported as they are and run at lengths that the export has not seen."""

import subprocess
import wave

import numpy as np
import onnxruntime
import pytest
import torch
from cairn.export import to_onnx

transformers = pytest.importorskip("transformers")

BT = {0: "batch", 1: "time"}


def load(kind, name):
    try:
        return getattr(transformers, kind).from_pretrained(name)
    except OSError as error:
        pytest.skip(f"{name} cannot be had: {error}")


def export(module, inputs, dynamic_shapes, **constants):
    """Gives a function that checks the exported model on other inputs, and returns its result."""
    model = to_onnx(module, (), inputs | constants, dynamic_shapes=dynamic_shapes)
    session = onnxruntime.InferenceSession(model.SerializeToString())

    def run(**inputs):
        found = session.run(None, {name: x.numpy() for name, x in inputs.items()})[0]
        with torch.no_grad():
            expected = module(**inputs, **constants)[0].numpy()
        np.testing.assert_allclose(found, expected, atol=2e-4 * abs(expected).max())
        return torch.from_numpy(found)

    return run


@pytest.fixture
def speak(tmp_path):
    def speak(text):
        subprocess.run(["flite", "-voice", "rms", "-t", text, tmp_path / "speech.wav"], check=True)
        with wave.open(str(tmp_path / "speech.wav")) as file:
            return np.frombuffer(file.readframes(file.getnframes()), "<i2") / 2**15

    return speak


def test_wav2vec2_transcribes_as_the_original_does(speak):
    name = "facebook/wav2vec2-base-960h"
    model, processor = load("Wav2Vec2ForCTC", name), load("Wav2Vec2Processor", name)
    run = export(model, {"input_values": torch.randn(2, 2400)}, {"input_values": BT})
    for text in ("the weather is fine", "please call me"):
        audio = processor(speak(text), sampling_rate=16000, return_tensors="pt").input_values
        with torch.no_grad():
            original = processor.batch_decode(model(audio).logits.argmax(-1))
        assert processor.batch_decode(run(input_values=audio).argmax(-1)) == original
        # The model itself mishears a synthetic word now and then.
        assert len(set(original[0].split()) & set(text.upper().split())) >= 2


def test_whisper_transcribes_with_both_halves_exported(speak):
    name = "openai/whisper-tiny"
    model, processor = load("WhisperForConditionalGeneration", name), load("WhisperProcessor", name)
    audio = processor(speak("the weather is fine today"), sampling_rate=16000, return_tensors="pt")
    features = {"input_features": audio.input_features}  # Always 30 seconds.
    memory = export(model.model.encoder, features, {"input_features": {0: "batch"}})(**features)

    start = ["<|startoftranscript|>", "<|en|>", "<|transcribe|>", "<|notimestamps|>"]
    tokens = torch.tensor([processor.tokenizer.convert_tokens_to_ids(start)])
    decode = export(
        model.model.decoder,
        {"input_ids": tokens.repeat(2, 1), "encoder_hidden_states": memory[:, :50].repeat(2, 1, 1)},
        {"input_ids": {0: "batch", 1: "tokens"}, "encoder_hidden_states": BT},
        use_cache=False,
    )
    decode(input_ids=tokens[:, :1], encoder_hidden_states=memory)
    while tokens[0, -1] != processor.tokenizer.eos_token_id and tokens.shape[1] < 20:
        states = decode(input_ids=tokens, encoder_hidden_states=memory)
        tokens = torch.cat([tokens, model.proj_out(states[:, -1:]).argmax(-1)], 1)
    text = processor.batch_decode(tokens, skip_special_tokens=True)[0]
    assert text.strip(" .").lower() == "the weather is fine today"


def test_distilgpt2_matches_at_other_lengths():
    def inputs(batch, time):
        mask = torch.arange(time) < torch.tensor([time, time // 2 + 1, time])[:batch, None]
        return {"input_ids": torch.randint(50000, (batch, time)), "attention_mask": mask.long()}

    model = load("GPT2LMHeadModel", "distilbert/distilgpt2")
    run = export(model, inputs(2, 8), {"input_ids": BT, "attention_mask": BT}, use_cache=False)
    for sizes in ((1, 1), (3, 5), (1, 67)):
        run(**inputs(*sizes))
