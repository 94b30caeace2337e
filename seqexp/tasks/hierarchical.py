"""A class or an ordinal score for each document, by a hierarchical attention network."""

from seqexp.data.codec import Codec
from seqexp.data.kinds import Sentences
from seqexp.data.targets import Class
from seqexp.models.backbone import BackboneFactory
from seqexp.settings import Count, Share
from seqexp.tasks.composed import PooledPreset, make_backbone
from seqexp.tasks.encoders.sentences import SentenceEncoder
from seqexp.tasks.heads.documents import DocumentHead


class Hierarchical(PooledPreset):
    """The settings are described in `conf/task/hierarchical.yaml`."""

    head_type = DocumentHead
    encoder_type = SentenceEncoder

    def __init__(
        self,
        codec: Codec,
        backbone: BackboneFactory,
        embedding_size: Count = 64,
        embedding_dropout: Share = 0.0,
        word_dropout: Share = 0.0,
        sizes: bool = True,
        vectors: str | None = None,
        freeze_vectors: bool = False,
        shortcut: bool = False,
    ) -> None:
        source, noise = codec.declare_input(), (embedding_dropout, word_dropout)
        assert isinstance(source, Sentences)
        first = SentenceEncoder(source, backbone, embedding_size, *noise, vectors, freeze_vectors)
        body = make_backbone(backbone, first)
        head = DocumentHead(codec.target_of(Class), body.output_size, source, backbone, sizes)
        super().__init__(codec, first, body, head, shortcut)
