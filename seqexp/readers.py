"""The built-in readers, to extend for a new format, and the data that their records hold."""

from seqexp.data.readers.arrays import Arrays
from seqexp.data.readers.documents import Documents
from seqexp.data.readers.documents.codec import Document
from seqexp.data.readers.events import Events
from seqexp.data.readers.events.timeline import Timeline
from seqexp.data.readers.handwriting import Handwriting
from seqexp.data.readers.handwriting.codec import Ink
from seqexp.data.readers.pairs import Pairs
from seqexp.data.readers.speech import Speech
from seqexp.data.readers.speech.codec import Utterance
from seqexp.data.readers.table import Table
from seqexp.data.readers.table.series import Series
from seqexp.data.readers.tagged import Tagged
from seqexp.data.readers.text import Text

__all__ = [
    "Arrays",
    "Document",
    "Documents",
    "Events",
    "Handwriting",
    "Ink",
    "Pairs",
    "Series",
    "Speech",
    "Table",
    "Tagged",
    "Text",
    "Timeline",
    "Utterance",
]
