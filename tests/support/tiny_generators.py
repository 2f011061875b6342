"""Tiny random models that generate, with byte-level tokenizers, so that any text has tokens."""

import torch
import transformers as hf
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

TEMPLATE = (
    "{% for message in messages %}<|start|>{{ message.role }}\n{{ message.content | trim }}<|end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|start|>assistant\n{% endif %}"
)
CONTEXT = 128
WHISPER_TOKENS = [
    *("<|endoftext|>", "<|startoftranscript|>", "<|en|>", "<|de|>", "<|translate|>", "<|transcribe|>"),
    *("<|startoflm|>", "<|startofprev|>", "<|nospeech|>", "<|notimestamps|>"),
]


def byte_tokenizer(special, **roles):
    tokens = sorted(pre_tokenizers.ByteLevel.alphabet())
    backend = Tokenizer(models.BPE({token: index for index, token in enumerate(tokens)}, []))
    backend.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    backend.decoder = decoders.ByteLevel()
    backend.add_special_tokens(special)
    return hf.PreTrainedTokenizerFast(tokenizer_object=backend, model_max_length=CONTEXT, **roles)


def _usual_tokenizer(**more):
    """As in many chat models, the padding token is also the one that ends each message."""
    roles = {"unk_token": "<|unk|>", "bos_token": "<|start|>", "eos_token": "<|end|>", "pad_token": "<|end|>"}
    return byte_tokenizer(["<|unk|>", "<|start|>", "<|end|>", "<|spare|>"], **roles, **more)


_IDS = {"vocab_size": 260, "bos_token_id": 257, "eos_token_id": 258, "pad_token_id": 258}


def _llama():
    sizes = {"hidden_size": 64, "intermediate_size": 128, "num_hidden_layers": 2, "max_position_embeddings": CONTEXT}
    config = hf.LlamaConfig(num_attention_heads=4, num_key_value_heads=2, initializer_range=0.1, **sizes, **_IDS)
    model = hf.LlamaForCausalLM(config)
    model.generation_config.update(do_sample=True, repetition_penalty=1.5)
    model.lm_head.weight.data[258] *= 2.5  # so that some answers end early
    return model, _usual_tokenizer(chat_template=TEMPLATE)


def _gpt2():
    config = hf.GPT2Config(n_positions=CONTEXT, n_embd=32, n_layer=1, n_head=2, initializer_range=0.2, **_IDS)
    return hf.GPT2LMHeadModel(config), _usual_tokenizer()


def _t5():
    sizes = {"d_model": 32, "d_kv": 16, "d_ff": 64, "num_layers": 1, "num_heads": 2}
    config = hf.T5Config(vocab_size=260, eos_token_id=258, pad_token_id=256, decoder_start_token_id=256, **sizes)
    tokenizer = _usual_tokenizer()
    tokenizer.pad_token = "<|unk|>"
    return hf.T5ForConditionalGeneration(config), tokenizer


def _sides(**sizes):
    return {f"{side}_{name}": size for side in ("encoder", "decoder") for name, size in sizes.items()}


def _bart():
    sizes = _sides(layers=1, attention_heads=2, ffn_dim=64) | {"d_model": 32, "max_position_embeddings": CONTEXT}
    config = hf.BartConfig(decoder_start_token_id=258, init_std=0.3, **sizes, **_IDS | {"pad_token_id": 256})
    model = hf.BartForConditionalGeneration(config)
    model.generation_config.update(forced_bos_token_id=257, forced_eos_token_id=None)
    return model, _usual_tokenizer()


def _whisper(is_multilingual=True):
    ids = {token: 256 + index for index, token in enumerate(WHISPER_TOKENS)}
    ends = dict.fromkeys(("bos_token_id", "eos_token_id", "pad_token_id"), 256)
    config = hf.WhisperConfig(
        **_sides(layers=1, attention_heads=2, ffn_dim=64) | ends,
        **{"vocab_size": 266, "d_model": 32, "max_source_positions": 50, "max_target_positions": 32, "init_std": 0.3},
        decoder_start_token_id=257,
        begin_suppress_tokens=None,
    )
    model = hf.WhisperForConditionalGeneration(config)
    model.generation_config = hf.GenerationConfig(
        **ends,
        decoder_start_token_id=257,
        lang_to_id={token: ids[token] for token in ("<|en|>", "<|de|>")},
        task_to_id={task: ids[f"<|{task}|>"] for task in ("translate", "transcribe")},
        no_timestamps_token_id=265,
        suppress_tokens=list(range(257, 266)),
        is_multilingual=True,
    )
    if not is_multilingual:  # CTranslate2 takes any model with a small vocabulary for one of English.
        del model.generation_config.lang_to_id, model.generation_config.task_to_id
        model.generation_config.is_multilingual = False
    tokenizer = byte_tokenizer(WHISPER_TOKENS, eos_token="<|endoftext|>", pad_token="<|endoftext|>")
    return model, tokenizer, hf.WhisperFeatureExtractor(chunk_length=1)


BUILDERS = {
    "llama": _llama,
    "base_gpt2": _gpt2,
    "t5": _t5,
    "bart": _bart,
    "whisper": _whisper,
    "whisper_en": lambda: _whisper(False),
}


def greedy(model, prompt, count, start=None, end=258):
    """The answer by whole forward passes, with neither a cache nor `generate`."""
    answer = []
    while len(answer) < count and end not in answer:
        answer.append(int(logits_after(model, prompt, answer, start).argmax()))
    return answer


@torch.no_grad()
def logits_after(model, prompt, answer, start=None):
    if start is None:
        return model(torch.tensor([[*prompt, *answer]])).logits[0, -1]
    return model(torch.tensor([prompt]), decoder_input_ids=torch.tensor([[*start, *answer]])).logits[0, -1]
