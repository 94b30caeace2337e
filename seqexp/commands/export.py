"""Write a run's best checkpoint as safetensors and ONNX, with a description in JSON."""

import logging
from argparse import Namespace
from importlib.util import find_spec
from typing import Any

import safetensors.torch

from seqexp.errors import SeqexpError
from seqexp.export.description import preprocessing
from seqexp.library.trained import Trained
from seqexp.runs.directory import RunDirectory, to_json
from seqexp.utils.atomic import replacing
from seqexp.utils.console import FAILED

log = logging.getLogger(__name__)

_WEIGHTS, _GRAPH, _DESCRIPTION = _FILES = "model.safetensors", "model.onnx", "model.json"
_EXTRA = "onnx", "onnxruntime", "onnxscript"


def main(options: Namespace) -> int:
    folder = options.out or options.run / "export"
    for path in (folder / name for name in _FILES):
        if path.is_symlink() or path.exists():
            raise SeqexpError(f"{path} exists. Delete that export, or name a folder with --out.")
    trained = Trained(options.run, ["trainer.device=cpu"], options.trust, options.code)
    config = RunDirectory(options.run).read_config()
    description = {"config": {key: config.get(key) for key in ("task", "encoder", "model")}}
    # The format has no shared tensors, so a tied weight is written under each of its names.
    weights = {name: t.contiguous().clone() for name, t in trained.task.state_dict().items()}
    files, code = {_WEIGHTS: safetensors.torch.save(weights, {"format": "pt"})}, 0

    if options.no_onnx:
        pass
    elif not all(map(find_spec, _EXTRA)):
        log.warning('There is no %s, since that needs `pip install "seqexp[onnx]"`.', _GRAPH)
    else:
        try:
            files[_GRAPH], facts = _onnx(trained)
            description |= facts
        except SeqexpError as error:
            log.error("There is no %s. %s", _GRAPH, error)
            code = FAILED

    description["preprocessing"] = preprocessing(trained.codec, config["dataset"])
    files[_DESCRIPTION] = f"{to_json(description, indent=2)}\n".encode()
    for name, content in files.items():
        with replacing(folder / name) as scratch:
            scratch.write_bytes(content)
    log.info("Wrote %s in %s.", ", ".join(files), folder)
    return code


def _onnx(trained: Trained) -> tuple[bytes, dict[str, Any]]:
    from seqexp.export.verification import verified_onnx

    trained.verify_state()
    with trained.configured():
        model, facts = verified_onnx(trained.task)
    log.info("Under ONNX Runtime the graph differs from seqexp by %.1e.", facts["difference"])
    return model, facts
