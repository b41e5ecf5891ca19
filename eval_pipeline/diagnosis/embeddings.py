"""Likeness by meaning, with a small model that runs here. Nothing is downloaded unless `embeddings` names a model."""

import os
from collections.abc import Sequence
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np

from eval_pipeline.config import Config
from eval_pipeline.diagnosis.similar import BY_WORDS, Likeness, content_words
from eval_pipeline.errors import missing_extra
from eval_pipeline.fingerprint import fingerprint
from eval_pipeline.settings import SettingError
from eval_pipeline.user_code import describe

_LEAST = 0.4  # for all-MiniLM-L6-v2


def likeness_of(config: Config) -> Likeness:
    settings = config.diagnosis
    if (name := settings.embeddings) is None:
        return BY_WORDS._replace(least=settings.similarity or BY_WORDS.least)
    folder = config.folder / Path(name).expanduser()
    with config.using("diagnosis", "embeddings"):
        if find_spec("fastembed") is None:
            raise SettingError(str(missing_extra("embeddings", "Clustering by meaning")))
        if not folder.is_dir() and (name.startswith((".", "/", "~")) or name.count("/") != 1):
            raise SettingError(f"'{name}' is neither a folder nor a model's name, such as Xenova/all-MiniLM-L6-v2.")
        if folder.is_dir() and not (folder / "onnx" / "model.onnx").is_file():
            raise SettingError(f"the folder '{name}' has no onnx/model.onnx.")

    def vectors(texts: Sequence[str], _: Sequence[int]) -> Any:
        with config.using("diagnosis", "embeddings"):
            model = _model(name, str(folder) if folder.is_dir() else None)
        texts = [" ".join(content_words(text)) or text for text in texts]
        order = np.argsort(list(map(len, texts)), kind="stable")  # a batch is padded to its longest text
        return np.array(list(model.embed([texts[at] for at in order], batch_size=32)))[order.argsort()]

    return Likeness(vectors, settings.similarity or _LEAST)


@cache
def _model(name: str, folder: str | None) -> Any:
    os.environ.update(HF_HUB_DISABLE_TELEMETRY="1", ORT_DISABLE_TELEMETRY="1")
    import onnxruntime
    from fastembed import TextEmbedding
    from fastembed.common.model_description import ModelSource, PoolingType

    onnxruntime.disable_telemetry_events()
    # Under a name of its own, since for the names that it knows fastembed downloads from other places.
    own = f"eval-pipeline/{fingerprint(name, folder)}"
    try:
        if all(each["model"] != own for each in TextEmbedding.list_supported_models()):
            TextEmbedding.add_custom_model(own, PoolingType.MEAN, True, ModelSource(hf=name), dim=0)
        return TextEmbedding(own, specific_model_path=folder)
    except Exception as error:
        raise SettingError(
            f"could not load onnx/model.onnx and its tokenizer from '{name}': {describe(error)}"
        ) from None
