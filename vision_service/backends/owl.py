"""OWL-ViT and OWLv2, taken apart so that a picture costs one pass, however many names it is searched for.

The model has a square grid of patches, and its processor stretches every picture over all of it. Here a
picture keeps its shape and takes only the grid's top left corner, as padded pictures did in training, and
the padding is computed only one patch deep. A 640 by 480 frame is then 336 patches instead of 576.
Interpolating the position embeddings instead costs as much, but puts boxes some ten pixels off.
"""

import math
import re
from collections import OrderedDict
from collections.abc import Sequence

import numpy as np
import torch
from PIL import Image
from torch.nn.utils.rnn import pad_sequence
from transformers import AutoModelForZeroShotObjectDetection, AutoTokenizer
from transformers.image_utils import OPENAI_CLIP_MEAN, OPENAI_CLIP_STD

from vision_service import colours, metrics
from vision_service.backends import FAINTEST, MAX_PER_NAME
from vision_service.boxes import Box, Candidate
from vision_service.errors import Problem

CACHED_NAMES = 4096
# A bare noun scores about a fifth of what it does in a sentence like those that the model was trained on.
_SENTENCE = "a photo of the {}."
_ARTICLE = re.compile(r"^(?:an?|the|my|your|some) ")
_MAX_ZOOM = 2.0
_GREY = 128
# A rival must be clearly better to count. On rendered close-ups "cup" scored 0.2 to 2.2 times its best rival
# on a cup, and under 0.6 on a bottle, box or ball.
_TIE = 0.8
_NO_RIVALS = ("toy",)  # true of anything small and bright


class Owl:
    KINDS = ("owlvit", "owlv2")

    def __init__(self, model: str, device: str, half: bool, rivals: Sequence[str]) -> None:
        """`rivals` are what an object may be instead. With `half`, the heads still keep full precision."""
        self._tokenizer = AutoTokenizer.from_pretrained(model, trust_remote_code=False)
        detector, report = AutoModelForZeroShotObjectDetection.from_pretrained(
            model, dtype=torch.float32, trust_remote_code=False, output_loading_info=True
        )
        if report["missing_keys"]:
            raise ValueError(f"it lacks weights, such as {min(report['missing_keys'])}.")
        self.detector, self._device = detector.to(device).eval(), device
        self._towers = getattr(detector, detector.config.model_type)
        self._vision = self._towers.vision_model.to(torch.float16 if half else torch.float32)
        self._patch_px: int = detector.config.vision_config.patch_size
        self._side: int = detector.config.vision_config.image_size // self._patch_px
        self._max_tokens: int = detector.config.text_config.max_position_embeddings
        self._grid = torch.arange(self._side**2, device=device).view(self._side, self._side)
        self._mean, self._spread = torch.tensor([OPENAI_CLIP_MEAN, OPENAI_CLIP_STD], device=device) * 255
        self._cache: OrderedDict[str, torch.Tensor] = OrderedDict()
        self._rivals = [_plain(name) for name in rivals if name not in _NO_RIVALS]
        with torch.inference_mode():
            self._rival_embeddings = self.embeddings(self._rivals)

    def prepare(self, image: Image.Image) -> torch.Tensor:
        """Whole patches. A small picture is enlarged, but to no more than half of the grid's area."""
        side_px, long_px = self._side * self._patch_px, max(image.size)
        zoom = min(_MAX_ZOOM, side_px / math.sqrt(2 * image.width * image.height))
        zoom = min(max(1.0, zoom, side_px / 2 / long_px), side_px / long_px)
        width, height = (max(1, round(px * zoom / self._patch_px)) * self._patch_px for px in image.size)
        return torch.from_numpy(np.array(image.resize((width, height), Image.Resampling.BICUBIC)))

    def run(self, jobs: Sequence[tuple[torch.Tensor, Sequence[str]]]) -> list[list[Candidate] | Problem]:
        outcomes: list[list[Candidate] | Problem] = []
        with torch.inference_mode():
            seen = self.see([pixels for pixels, _ in jobs])
            for (features, boxes), (_, names) in zip(seen, jobs, strict=True):
                try:
                    outcomes.append(self._candidates(features, boxes, names))
                except Problem as problem:
                    outcomes.append(problem)
        return outcomes

    def see(self, pictures: Sequence[torch.Tensor]) -> list[tuple[torch.Tensor, torch.Tensor]]:
        """For each patch of each picture: its features, and its box as centre and size in that picture."""
        sizes = [(p.shape[0] // self._patch_px, p.shape[1] // self._patch_px) for p in pictures]
        # Without a patch of padding, the model cannot tell where the picture ends and misses large objects.
        grids = [self._grid[: rows + 1, : columns + 1] for rows, columns in sizes]
        tokens = pad_sequence([self._tokens(*pair) for pair in zip(pictures, grids, strict=True)], True)
        mask, counts = None, [grid.numel() for grid in grids]
        if len(set(counts)) > 1:
            padding = torch.arange(tokens.shape[1]) > torch.tensor(counts)[:, None, None, None]
            mask = torch.where(padding, torch.finfo(tokens.dtype).min, 0).to(tokens)
        encoded = self._vision.encoder(inputs_embeds=self._vision.pre_layernorm(tokens), attention_mask=mask)
        hidden = self._vision.post_layernorm(encoded.last_hidden_state).float()
        features = self.detector.layer_norm(hidden[:, 1:] * hidden[:, :1])
        offsets, seen = self.detector.box_head(features), []
        for index, (grid, (rows, columns)) in enumerate(zip(grids, sizes, strict=True)):
            boxes = (offsets[index, : grid.numel()] + self.detector.box_bias[grid.flatten()]).sigmoid()
            boxes[:, 0::2] *= self._side / columns
            boxes[:, 1::2] *= self._side / rows
            seen.append((features[index, : grid.numel()], boxes))
        return seen

    def scores(self, features: torch.Tensor, embeddings: torch.Tensor) -> torch.Tensor:
        """From 0 to 1, with a row for each patch and a column for each embedding."""
        return self.detector.class_predictor(features[None], embeddings[None])[0][0].sigmoid()

    def _tokens(self, pixels: torch.Tensor, grid: torch.Tensor) -> torch.Tensor:
        embeddings = self._vision.embeddings
        places = embeddings.position_embedding.weight
        below, beside = (n * self._patch_px - px for n, px in zip(grid.shape, pixels.shape, strict=False))
        padded = torch.nn.functional.pad(pixels.to(self._device), (0, 0, 0, beside, 0, below), value=_GREY)
        scaled = ((padded - self._mean) / self._spread).to(places.dtype)
        patches = embeddings.patch_embedding(scaled.permute(2, 0, 1)).flatten(1).T
        first = embeddings.class_embedding + places[0]
        return torch.cat([first[None], patches + places[1:][grid.flatten()]])

    def _candidates(
        self, features: torch.Tensor, boxes: torch.Tensor, names: Sequence[str]
    ) -> list[Candidate]:
        """A red bottle scores well as "red cup", but loses that where "bottle" fits better than "cup"."""
        phrases = [_plain(name) for name in names]
        nouns = [colours.without_colours(phrase) for phrase in phrases]
        embeddings = torch.cat([self.embeddings(phrases + nouns), self._rival_embeddings])
        whole, bare, rivals = self.scores(features, embeddings).tensor_split([len(names), 2 * len(names)], 1)
        if not (whole.isfinite().all() and boxes.isfinite().all()):
            raise ArithmeticError("the model's output is not finite.")
        other = [[f" {rival} " not in f" {noun} " for rival in self._rivals] for noun in nouns]
        best_rival = (rivals[:, None] * rivals.new_tensor(other)).amax(2)
        confidence = whole.maximum(bare) * (bare / (_TIE * best_rival).clamp(min=1e-9)).clamp(max=1) ** 2
        best, patches = confidence.T.topk(min(MAX_PER_NAME, len(boxes)))
        ranked = torch.cat([best[..., None], boxes[patches]], 2).tolist()
        return [
            Candidate(name, Box.around(*box), score)
            for name, rows in zip(names, ranked, strict=True)
            for score, *box in rows
            if score >= FAINTEST
        ]

    def embeddings(self, phrases: Sequence[str]) -> torch.Tensor:
        distinct = list(dict.fromkeys(phrases))
        new = [phrase for phrase in distinct if phrase not in self._cache]
        metrics.NAMES.labels("miss").inc(len(new))
        metrics.NAMES.labels("hit").inc(len(distinct) - len(new))
        if new:
            # The text tower looks only backwards from the last token, so the padding needs no mask.
            ids = pad_sequence([self._ids(phrase) for phrase in new], True).to(self._device)
            embedded = self._towers.text_projection(self._towers.text_model(input_ids=ids).pooler_output)
            self._cache.update((phrase, row.clone()) for phrase, row in zip(new, embedded, strict=True))
        for phrase in distinct:
            self._cache.move_to_end(phrase)
        rows = [self._cache[phrase] for phrase in phrases]
        while len(self._cache) > CACHED_NAMES:
            self._cache.popitem(last=False)
        return torch.stack(rows)

    def _ids(self, phrase: str) -> torch.Tensor:
        for text in (_SENTENCE.format(phrase), phrase):
            ids = self._tokenizer(text, split_special_tokens=True, verbose=False)["input_ids"]
            if len(ids) <= self._max_tokens:
                return torch.tensor(ids)
        raise Problem("backend.unsupported", f"{phrase!r} is too long for this model. Use fewer words.")


def _plain(name: str) -> str:
    return _ARTICLE.sub("", " ".join(name.lower().replace("_", " ").split()))
