"""The commands that Kaldi and lhotse put in place of a file. They are parsed, and never run."""

import getopt
import re
import shlex
from pathlib import PurePosixPath

from seqexp.data.io.audio import Span
from seqexp.data.readers.speech.supervision import AudioPaths, Source, seconds, span_of
from seqexp.errors import SeqexpError

_FLAC_SWITCHES = ["decode", "stdout", "silent", "totally-silent", "force"]
_FLAC_POINT = re.compile(r"\+?(?:(\d+)|(\d+):(\d+(?:\.\d*)?))")
"""A sample or `minutes:seconds`, perhaps counted from where reading starts."""


def source_of_command(command: str, paths: AudioPaths, place: str) -> Source:
    """What a plain call of `flac` or `sph2pipe` would read."""
    lexer = shlex.shlex(command, posix=True, punctuation_chars=True)
    lexer.whitespace_split = True
    lexer.commenters = ""
    try:
        program, *words = lexer
        parse = {"flac": _flac, "sph2pipe": _sph2pipe}[PurePosixPath(program).name]
        # A pipe or a redirection leaves more than one word that is no option.
        name, spans, channels = parse(words, place)
    except SeqexpError:
        raise
    except (ValueError, KeyError, getopt.GetoptError) as error:
        raise SeqexpError(
            f"{place}: seqexp runs no commands, and `{command.strip()[:200]}` is not a plain call "
            "of flac or sph2pipe on one file. Write its output to a WAV or FLAC file and list "
            "that, or leave this set out with dataset.train_sets, valid_sets or test_sets."
        ) from error
    return Source(paths.find(name, place), spans, channels, or_mono=bool(channels))


def _sph2pipe(words: list[str], place: str) -> tuple[str, tuple[Span, ...], tuple[int, ...]]:
    """`-c` counts channels from 1, and `-t` and `-s` give a range in seconds and in samples."""
    pairs, (name,) = getopt.gnu_getopt(words, "f:puac:t:s:")
    options = dict(pairs)
    spans = []
    for option in options.keys() & {"-t", "-s"}:
        start, end = (seconds(edge, place) if edge else None for edge in options[option].split(":"))
        spans.append(span_of(start or 0, end, place, in_samples=option == "-s"))
    if len(spans) > 1:
        raise ValueError("There are two ranges.")
    return name, tuple(spans), {None: (), "1": (0,), "2": (1,)}[options.get("-c")]


def _flac(words: list[str], place: str) -> tuple[str, tuple[Span, ...], tuple[int, ...]]:
    pairs, (name,) = getopt.gnu_getopt(words, "cdsf", [*_FLAC_SWITCHES, "skip=", "until="])
    options = dict(pairs)
    if not options.keys() & {"-d", "--decode"}:
        raise ValueError("It encodes.")
    spans = []
    if "--skip" in options:
        start, in_samples = _flac_point(options["--skip"])
        spans.append(span_of(start, None, place, in_samples))
    if "--until" in options:
        end, in_samples = _flac_point(options["--until"])
        # A span counts from the one before it, and an end does so only if it has a plus.
        index = len(spans) if options["--until"].startswith("+") else 0
        spans.insert(index, span_of(0, end, place, in_samples))
    return name, tuple(spans), ()


def _flac_point(text: str) -> tuple[float, bool]:
    """A time, and whether it is in samples."""
    point = _FLAC_POINT.fullmatch(text)
    if point is None:
        raise ValueError("It counts from the end, or is no time.")
    if point[1]:
        return float(point[1]), True
    return 60 * float(point[2]) + float(point[3]), False
